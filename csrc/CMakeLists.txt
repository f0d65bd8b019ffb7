# Everything below the bindings. It builds without Python, for sanitizers and emulators.
find_package(Threads REQUIRED)

add_library(halftile_options INTERFACE)
target_include_directories(halftile_options INTERFACE .)
# Results must not depend on whether the compiler fuses a multiply and an add.
target_compile_options(halftile_options INTERFACE
  -ffp-contract=off -fno-math-errno -Wall -Wextra $<$<BOOL:${HALFTILE_WERROR}>:-Werror>)
if(HALFTILE_EMULATOR)
  target_compile_definitions(halftile_options INTERFACE HALFTILE_EMULATOR)
endif()
if(HALFTILE_SANITIZE)
  target_compile_options(halftile_options INTERFACE
    -fsanitize=${HALFTILE_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(halftile_options INTERFACE -fsanitize=${HALFTILE_SANITIZE})
endif()

file(GLOB sources CONFIGURE_DEPENDS base/*.cpp gemm/*.cpp gemm/formats/*.cpp models/*.cpp search/*.cpp)
add_library(halftile STATIC ${sources} kernels/ceilings.cpp kernels/registry.cpp)
target_link_libraries(halftile PUBLIC halftile_options Threads::Threads ${CMAKE_DL_LIBS})

include(kernels/instruction_sets.cmake)

if(HALFTILE_ONEDNN AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_subdirectory(onednn)
elseif(HALFTILE_ONEDNN)
  message(WARNING "HALFTILE_ONEDNN is ignored: the oneDNN back ends are for x86-64 only")
endif()
