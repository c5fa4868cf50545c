execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(partita_binding STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN partita conversions.cpp module.cpp)
target_include_directories(partita_binding PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(partita_binding PRIVATE PARTITA_VERSION="${PROJECT_VERSION}")
target_link_libraries(partita_binding PRIVATE partita_library)
target_link_options(partita_binding PRIVATE LINKER:--exclude-libs,ALL)

# build/python can stand in PYTHONPATH.
set(package ${PROJECT_BINARY_DIR}/python/partita)
set_target_properties(partita_binding PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/partita/*.*)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
