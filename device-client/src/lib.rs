//! MoteMQ's client.
#![no_std]
