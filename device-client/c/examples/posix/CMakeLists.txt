# Builds against the installed library, which must have been configured with -DMOTEMQ_PSA=ON.
cmake_minimum_required(VERSION 3.16)
project(sleeper LANGUAGES C)
find_package(motemq REQUIRED)
add_executable(sleeper sleeper.c)
target_link_libraries(sleeper PRIVATE motemq::motemq)
