# The oneDNN back ends. They use the first of these that there is:
#
#   HALFTILE_ONEDNN_SOURCE   a folder of oneDNN's source, to build
#   HALFTILE_ONEDNN_ROOT     an installation
#   an installation that CMake finds, if it has the THREADPOOL runtime
#   Debian's source package, to build
set(HALFTILE_ONEDNN_SOURCE "$ENV{HALFTILE_ONEDNN_SOURCE}" CACHE PATH "oneDNN's source folder")
set(HALFTILE_ONEDNN_ROOT "$ENV{HALFTILE_ONEDNN_ROOT}" CACHE PATH "A oneDNN installation")

# Sets `reason` to why an installation cannot serve, or to nothing.
function(onednn_fallback_reason root reason)
  set(headers ${root}/include/oneapi/dnnl)
  set(${reason} "" PARENT_SCOPE)
  if(NOT EXISTS ${headers}/dnnl_version.h OR NOT EXISTS ${headers}/dnnl_config.h)
    set(${reason} "it has no include/oneapi/dnnl/dnnl_config.h" PARENT_SCOPE)
    return()
  endif()
  file(STRINGS ${headers}/dnnl_config.h runtime REGEX "define DNNL_CPU_RUNTIME .*THREADPOOL")
  file(READ ${headers}/dnnl_version.h text)
  string(REGEX MATCH "MAJOR +([0-9]+).*define DNNL_VERSION_MINOR +([0-9]+)" version "${text}")
  if(NOT runtime)
    set(${reason} "it was not built with ONEDNN_CPU_RUNTIME=THREADPOOL" PARENT_SCOPE)
  elseif("${CMAKE_MATCH_1}.${CMAKE_MATCH_2}" VERSION_LESS 3.7)
    set(${reason} "it is older than 3.7" PARENT_SCOPE)
  endif()
endfunction()

set(root "")
if(HALFTILE_ONEDNN_ROOT AND NOT HALFTILE_ONEDNN_SOURCE)
  set(root ${HALFTILE_ONEDNN_ROOT})
  onednn_fallback_reason(${root} reason)
  if(reason)
    message(FATAL_ERROR "The oneDNN in HALFTILE_ONEDNN_ROOT=${root} cannot be used: ${reason}")
  endif()
elseif(NOT HALFTILE_ONEDNN_SOURCE)
  find_path(found include/oneapi/dnnl/dnnl_config.h NO_CACHE
    HINTS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH ENV CONDA_PREFIX PATHS ${CMAKE_SYSTEM_PREFIX_PATH})
  if(found)
    onednn_fallback_reason(${found} reason)
    if(reason)
      message(STATUS "Passing over the oneDNN in ${found}: ${reason}")
    else()
      set(root ${found})
    endif()
  endif()
endif()
if(NOT root)
  get_filename_component(cmake_folder ${CMAKE_COMMAND} DIRECTORY)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env "PATH=${cmake_folder}:$ENV{PATH}"
            bash ${CMAKE_CURRENT_SOURCE_DIR}/build-onednn ${HALFTILE_ONEDNN_SOURCE}
    OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
message(STATUS "Using the oneDNN in ${root}")

# A static library if there is one, since its symbols can be hidden from the rest of the process.
find_library(library NAMES libdnnl.a dnnl PATHS ${root} NO_DEFAULT_PATH NO_CACHE REQUIRED
  PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
file(STRINGS ${root}/include/oneapi/dnnl/dnnl_config.h has_ukernel
  REGEX "^#define DNNL_EXPERIMENTAL_UKERNEL( 1)?$")

set(sources library.cpp primitive.cpp)
set(definitions HALFTILE_ONEDNN)
if(has_ukernel)
  list(APPEND sources brgemm.cpp)
  list(APPEND definitions HALFTILE_BRGEMM)
else()
  message(STATUS "This oneDNN lacks the ukernel API, so the brgemm back end is left out")
endif()
add_library(halftile_onednn OBJECT ${sources})
target_include_directories(halftile_onednn SYSTEM PRIVATE ${root}/include)
target_link_libraries(halftile_onednn PRIVATE halftile_options)
target_link_libraries(halftile PRIVATE halftile_onednn ${library})
set_source_files_properties(../gemm/backends.cpp TARGET_DIRECTORY halftile
  PROPERTIES COMPILE_DEFINITIONS "${definitions}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # PyTorch and others have a oneDNN of their own, which must neither see ours nor stand in for it.
  # One of oneDNN's assembly files asks for an executable stack, which newer glibc refuses to load.
  target_link_options(halftile INTERFACE LINKER:--exclude-libs,ALL LINKER:-z,noexecstack)
endif()
