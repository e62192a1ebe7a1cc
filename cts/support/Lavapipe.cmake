# lamina_add_lavapipe_check(NAME [DISCRETE] COMMAND ...) runs a command on Mesa's lavapipe, and
# fails if the validation layers say anything. DISCRETE dresses lavapipe up as a discrete card.
function(lamina_add_lavapipe_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "DISCRETE" "" "COMMAND;ENVIRONMENT")
  if(arg_DISCRETE)
    list(APPEND arg_ENVIRONMENT LAMINA_VULKAN_LIBRARY=$<TARGET_FILE:lamina_vulkan_discrete>)
  endif()
  lamina_add_check(vulkan.${name} LABELS extended ENVIRONMENT ${arg_ENVIRONMENT}
    COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/lavapipe/on_lavapipe.sh ${arg_COMMAND})
endfunction()

# Stands in for checks that could not be built: a skip, or a failure where CI=true.
function(lamina_add_missing_vulkan_check name packages)
  lamina_add_lavapipe_check(${name} COMMAND --missing ${packages})
endfunction()
