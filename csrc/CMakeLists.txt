# Everything below the bindings. It builds without Python, for sanitizers and emulators.
find_package(Threads REQUIRED)

add_library(halftile_options INTERFACE)
target_include_directories(halftile_options INTERFACE .)
# Results must not depend on whether the compiler fuses a multiply and an add.
target_compile_options(halftile_options INTERFACE
  -ffp-contract=off -fno-math-errno -Wall -Wextra $<$<BOOL:${HALFTILE_WERROR}>:-Werror>)
if(HALFTILE_MODEL)
  target_compile_definitions(halftile_options INTERFACE HALFTILE_MODEL)
endif()
if(HALFTILE_SANITIZE)
  target_compile_options(halftile_options INTERFACE
    -fsanitize=${HALFTILE_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(halftile_options INTERFACE -fsanitize=${HALFTILE_SANITIZE})
endif()

add_library(halftile STATIC
  base/buffer.cpp base/cpu.cpp base/executor.cpp base/thread_pool.cpp
  kernels/ceilings.cpp kernels/registry.cpp
  gemm/convert.cpp gemm/gemm.cpp gemm/grid.cpp gemm/panels.cpp
  search/dbscan.cpp search/frame.cpp search/margins.cpp search/nearest.cpp
  search/nearest_directly.cpp search/pairwise.cpp search/schedule.cpp search/segment.cpp
  search/space.cpp search/tree.cpp search/within.cpp)
target_link_libraries(halftile PUBLIC halftile_options Threads::Threads)

# Adds kernels/<name>.cpp, the only file that is compiled with the flags that follow.
function(instruction_set name vector_bytes)
  set(source kernels/${name}.cpp)
  set(flags ${ARGN})
  if(HALFTILE_MODEL AND flags)
    set(flags -O1 -Wno-psabi -I${PROJECT_SOURCE_DIR}/tests/native/model)
  endif()
  target_sources(halftile PRIVATE ${source})
  set_source_files_properties(${source} PROPERTIES
    COMPILE_OPTIONS "${flags}" COMPILE_DEFINITIONS HALFTILE_VECTOR_BYTES=${vector_bytes})
endfunction()

instruction_set(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  instruction_set(avx2 32 ${avx2})
  instruction_set(avx_vnni 32 ${avx2} -mavxvnni)
  instruction_set(avx512 64 ${avx512})
  instruction_set(avx512_vnni 64 ${avx512} -mavx512vnni)
  instruction_set(avx512_bf16 64 ${avx512} -mavx512bf16)
endif()
