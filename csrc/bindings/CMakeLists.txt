find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE halftile Python::NumPy)
if(TARGET halftile_onednn)
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)  # for a shared oneDNN
endif()
install(TARGETS _core LIBRARY DESTINATION halftile)
