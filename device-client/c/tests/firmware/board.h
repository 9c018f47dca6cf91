/* QEMU's mps2-an385, a Cortex-M3, with datagrams on its serial line. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

/* What the board runs after each reset. When it returns, the board resets. */
void board_main(void);
/* Waits for the next millisecond. */
void board_idle(void);

uint32_t board_now_ms(void *context);
int board_send(void *context, const uint8_t *bytes, size_t len);
int board_receive(void *context, uint8_t *room, size_t size);

#endif
