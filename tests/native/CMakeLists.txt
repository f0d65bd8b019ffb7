# The tester for everything below the bindings. Every *_test.cpp in this folder is part of it.
find_path(DOCTEST_DIR doctest.h PATH_SUFFIXES doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
if(HALFTILE_EMULATOR)
  list(APPEND sources emulator/emulator_test.cpp)
  set_source_files_properties(emulator/emulator_test.cpp PROPERTIES COMPILE_OPTIONS "-msse4.2;-Wno-psabi")
endif()

add_executable(tester ${sources})
target_link_libraries(tester PRIVATE halftile)
target_include_directories(tester PRIVATE .)
target_include_directories(tester SYSTEM PRIVATE ${DOCTEST_DIR})
# Several lanes each compile the tests, which takes longer than running them.
target_compile_options(tester PRIVATE -O1)
target_compile_definitions(tester PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_target_properties(tester PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Preloaded into the tester or into Python. It takes none of the build's sanitizers or levels.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(amx_emulator MODULE EXCLUDE_FROM_ALL amx/emulator.cpp amx/tile_unit.cpp)
  target_include_directories(amx_emulator PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
  target_compile_options(amx_emulator PRIVATE -O3 -mavx2 -mfma -ffp-contract=off -Wall -Wextra
    $<$<BOOL:${HALFTILE_WERROR}>:-Werror>)
  target_link_libraries(amx_emulator PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(amx_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
