# The libraries of the `lamina` command, for the wheel. An installed one is used as it is, and a
# missing one is downloaded. No other build of Lamina includes this file.
include(FetchContent)

# Debian's copies are the makers' releases, less the files that are not source. A file stays in
# the pool while Debian 13 is supported, and in the snapshot for good.
function(lamina_declare_download name file sha256)
  FetchContent_Declare(${name}
    URL https://deb.debian.org/debian/pool/main/${file}
        https://snapshot.debian.org/archive/debian/20250901T000000Z/pool/main/${file}
    URL_HASH SHA256=${sha256}
    # Their own builds would install themselves into the wheel.
    SOURCE_SUBDIR none
    DOWNLOAD_NO_PROGRESS ON
    ${ARGN})
endfunction()

lamina_declare_download(CLI11 c/cli11/cli11_2.4.1+ds.orig.tar.xz
  0b8fbf2398875f15f30a675c7f412123a2aaa38df2863e991de72004fd5f1292 FIND_PACKAGE_ARGS)
lamina_declare_download(fmt f/fmtlib/fmtlib_10.1.1+ds1.orig.tar.gz
  7000f214d2628f04174822f8048c573f1608194408d7931121595a03f1c18a17 FIND_PACKAGE_ARGS)
lamina_declare_download(nlohmann_json n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
  0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406 FIND_PACKAGE_ARGS)
lamina_declare_download(ZLIB z/zlib/zlib_1.3.dfsg+really1.3.1.orig.tar.gz
  60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb FIND_PACKAGE_ARGS)
# The binary package, since the source needs Node.js to build.
lamina_declare_download(dygraphs d/dygraphs/libjs-dygraphs_2.2.1-4_all.deb
  13859279fa10533aaf74acdcb5a2ade4c0c6101dc8f57abf52906940f58274ed DOWNLOAD_NO_EXTRACT ON)

# The command carries its libraries. Where zlib is installed only as a shared library, it uses that.
find_library(ZLIB_LIBRARY NAMES libz.a z)
add_compile_definitions(FMT_HEADER_ONLY)
add_link_options(LINKER:--as-needed)

FetchContent_MakeAvailable(CLI11 fmt nlohmann_json ZLIB)

foreach(name CLI11 fmt nlohmann_json)
  FetchContent_GetProperties(${name} SOURCE_DIR folder)
  if(folder)
    add_library(${name}::${name} INTERFACE IMPORTED)
    target_include_directories(${name}::${name} INTERFACE ${folder}/include)
  endif()
endforeach()

if(fmt_SOURCE_DIR)
  # Clang 22 rejects this version's checks of format strings. The main build makes those checks.
  target_compile_definitions(fmt::fmt INTERFACE FMT_CONSTEVAL=)
endif()

if(zlib_SOURCE_DIR)
  # Only what decompresses.
  set(zlib_sources adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c)
  list(TRANSFORM zlib_sources PREPEND ${zlib_SOURCE_DIR}/)
  add_library(lamina_zlib STATIC ${zlib_sources})
  set_target_properties(lamina_zlib PROPERTIES UNITY_BUILD OFF COMPILE_OPTIONS -w)
  target_include_directories(lamina_zlib SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  add_library(ZLIB::ZLIB ALIAS lamina_zlib)
endif()

# The command works without the chart library, so a build that needs no network asks for none.
option(LAMINA_DOWNLOAD_DYGRAPHS "Download dygraphs even if it is the only library missing" OFF)
if(LAMINA_DOWNLOAD_DYGRAPHS
   OR cli11_SOURCE_DIR OR fmt_SOURCE_DIR OR nlohmann_json_SOURCE_DIR OR zlib_SOURCE_DIR)
  find_path(LAMINA_DYGRAPHS_DIR dygraph.min.js PATH_SUFFIXES share/javascript/dygraphs)
  if(NOT LAMINA_DYGRAPHS_DIR)
    FetchContent_MakeAvailable(dygraphs)
    file(GLOB package ${dygraphs_SOURCE_DIR}/*.deb)
    file(ARCHIVE_EXTRACT INPUT ${package} DESTINATION ${dygraphs_BINARY_DIR})
    file(ARCHIVE_EXTRACT INPUT ${dygraphs_BINARY_DIR}/data.tar.xz
         DESTINATION ${dygraphs_BINARY_DIR} PATTERNS */javascript/dygraphs/dygraph.min.js)
    set(LAMINA_DYGRAPHS_DIR ${dygraphs_BINARY_DIR}/usr/share/javascript/dygraphs)
  endif()
endif()
