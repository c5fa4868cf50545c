# Fails if a file below ROOT/FOLDER includes a file of the project from outside FOLDER, the folders in USES, and the
# public headers. Run with cmake -P.
cmake_minimum_required(VERSION 3.22)

string(JOIN "|" allowed ${FOLDER} ${USES} include)
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${FOLDER}/*.h ${ROOT}/${FOLDER}/*.cpp ${ROOT}/${FOLDER}/*.cu
  ${ROOT}/${FOLDER}/*.cuh)
foreach(file IN LISTS files)
  get_filename_component(beside ${ROOT}/${file} DIRECTORY)
  file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *[\"<]")
  foreach(line IN LISTS lines)
    string(REGEX MATCH "[\"<]([^\">]+)" _ "${line}")
    set(name ${CMAKE_MATCH_1})
    foreach(base ${beside} ${ROOT})
      get_filename_component(path ${name} ABSOLUTE BASE_DIR ${base})
      file(RELATIVE_PATH included ${ROOT} ${path})
      if(EXISTS ${path} AND NOT IS_DIRECTORY ${path} AND NOT included MATCHES "^(${allowed})/")
        message(SEND_ERROR "${file} includes ${included}, which is in no folder that ${FOLDER}/CMakeLists.txt USES")
      endif()
    endforeach()
  endforeach()
endforeach()
