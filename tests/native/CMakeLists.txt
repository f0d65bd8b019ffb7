# The tester for everything below the bindings. Every *_test.cpp in this folder is part of it.
find_path(DOCTEST_DIR doctest.h PATH_SUFFIXES doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
if(HALFTILE_MODEL)
  list(APPEND sources model/model_test.cpp)
  set_source_files_properties(model/model_test.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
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
