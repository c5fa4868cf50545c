# The source files in these folders, which are relative to the current one, and not in their subfolders.
function(partita_sources result)
  set(patterns "")
  foreach(folder IN LISTS ARGN)
    list(APPEND patterns ${folder}/*.cpp ${folder}/*.cu)
  endforeach()
  file(GLOB files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
  list(TRANSFORM files REPLACE "^\\./" "")
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# A static library, partita_<name>.
function(partita_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(partita_${name} STATIC ${ARG_SOURCES})
  target_include_directories(partita_${name} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(partita_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# The library of the current folder: runtime/data gives partita_runtime_data. It holds the folder's files and those of
# SUBFOLDERS, less EXCLUDE. The build fails if any file below the folder includes from a folder that is not in USES.
function(partita_folder)
  cmake_parse_arguments(ARG "" "" "USES;SUBFOLDERS;EXCLUDE;PUBLIC;PRIVATE" ${ARGN})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE / _ name ${folder})
  foreach(used IN LISTS ARG_USES)
    string(REPLACE / _ library partita_${used})
    if(NOT TARGET ${library})
      message(FATAL_ERROR "${folder} cannot use ${used}, which does not come before it in CMakeLists.txt")
    endif()
    list(APPEND ARG_PUBLIC ${library})
  endforeach()
  partita_sources(sources . ${ARG_SUBFOLDERS})
  list(REMOVE_ITEM sources ${ARG_EXCLUDE} "")

  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.h *.cpp *.cu *.cuh)
  set(check ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  add_custom_command(OUTPUT includes.checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFOLDER=${folder} "-DUSES=${ARG_USES}" -P ${check}
    COMMAND ${CMAKE_COMMAND} -E touch includes.checked
    DEPENDS ${files} ${check} COMMENT "Checking the includes of ${folder}" VERBATIM)
  partita_library(${name} SOURCES ${sources} includes.checked PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# Makes a text file available to `target` as a string literal: #include "<file name>.inc".
function(partita_embed target file)
  get_filename_component(name ${file} NAME)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
