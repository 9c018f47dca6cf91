/* A panic aborts, and the binary has no symbols, so nothing reads the tables for unwinding. */
SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table*) } } INSERT AFTER .text;
