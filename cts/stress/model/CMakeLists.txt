find_package(rapidcheck QUIET)
if(NOT rapidcheck_FOUND)
  message(STATUS "RapidCheck is absent, so the model tests are left out")
  return()
endif()

set(runs 30)
if(LAMINA_SANITIZE)
  set(runs 10)
endif()
lamina_add_test(model SOURCES model_test.cpp LIBRARIES rapidcheck
  ENVIRONMENT "RC_PARAMS=seed=1 max_success=${runs}" LAMINA_SIM_CHECK_LEAKS=1)
lamina_add_check(model.longer COMMAND model_test LABELS extended
  ENVIRONMENT "RC_PARAMS=seed=2 max_success=200" LAMINA_SIM_CHECK_LEAKS=1)
