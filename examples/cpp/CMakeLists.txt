cmake_minimum_required(VERSION 3.22)
project(Finetune LANGUAGES CXX)

find_package(Partita 0.1 REQUIRED)
add_executable(finetune finetune.cpp)
target_link_libraries(finetune PRIVATE Partita::partita)
