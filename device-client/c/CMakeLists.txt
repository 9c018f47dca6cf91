# The target motemq::motemq, or under ESP-IDF a component.
cmake_minimum_required(VERSION 3.16)

set(sources
    src/motemq/client.c src/motemq/codes.c src/motemq/connection.c src/motemq/datagram.c
    src/motemq/fields.c src/motemq/names.c src/motemq/outbox.c src/motemq/psa.c
    src/motemq/reply.c src/motemq/request.c src/motemq/serial.c src/motemq/state.c
    src/motemq/stream.c src/motemq/transfer.c src/motemq/verify.c src/motemq/wire.c)

if(ESP_PLATFORM)
    idf_component_register(SRCS ${sources} INCLUDE_DIRS src PRIV_REQUIRES mbedtls)
    target_compile_definitions(${COMPONENT_LIB} PRIVATE MOTEMQ_PSA)
    return()
endif()

project(motemq VERSION 0.1.0 LANGUAGES C)
include(GNUInstallDirs)
option(MOTEMQ_PSA "Encrypt UDP through the PSA Crypto API" OFF)
set(MOTEMQ_PSA_LIBRARY mbedcrypto CACHE STRING "The library or target that has that API")

add_library(motemq STATIC ${sources})
add_library(motemq::motemq ALIAS motemq)
target_compile_features(motemq PUBLIC c_std_99)
target_include_directories(motemq PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/src>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
if(MOTEMQ_PSA)
    target_compile_definitions(motemq PRIVATE MOTEMQ_PSA)
    target_link_libraries(motemq PRIVATE ${MOTEMQ_PSA_LIBRARY})
endif()

install(TARGETS motemq EXPORT motemq)
install(FILES src/motemq.h TYPE INCLUDE)
install(EXPORT motemq NAMESPACE motemq:: FILE motemq-config.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/motemq)
