#include "board.h"

#include <stdbool.h>
#include <string.h>

/* NOLINTNEXTLINE(performance-no-int-to-ptr): registers have fixed addresses. */
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)
#define TICK_CONTROL REGISTER(0xe000e010)
#define TICK_RELOAD REGISTER(0xe000e014)
#define RESET_CONTROL REGISTER(0xe000ed0c)

enum { CLOCK_HZ = 25000000, TX = 1, RX = 2 };
/* SLIP, RFC 1055. */
enum { END = 0xc0, ESC = 0xdb, ESC_END = 0xdc, ESC_ESC = 0xdd };
/* The rig measures the stack by what is left of this. */
enum { PAINT = 0xcc };

extern uint8_t bss_start[], bss_end[], stack_top[];
static volatile uint32_t ticks;

static void tick(void) { ticks++; }

static void halt(void) {
    for (;;) board_idle();
}

static void start(void) {
    for (volatile uint8_t *at = bss_start; at != bss_end; at++) *at = 0;
    /* Only after power-up, so that the deepest stack of all wakes is measured. */
    if (*bss_end != PAINT) memset(bss_end, PAINT, (uintptr_t)stack_top - (uintptr_t)bss_end - 64);
    UART_DIVIDER = CLOCK_HZ / 115200;
    UART_CONTROL = TX | RX;
    /* QEMU offers no input until this has been read once. */
    (void)UART_DATA;
    TICK_RELOAD = CLOCK_HZ / 1000 - 1;
    TICK_CONTROL = 7;
    board_main();
    RESET_CONTROL = 0x05fa0004;
    halt();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {start, halt, halt, [14] = tick}};

void board_idle(void) { __asm__ volatile("wfi"); }

uint32_t board_now_ms(void *context) {
    (void)context;
    return ticks;
}

static void put(uint8_t byte) {
    while (UART_STATE & TX) continue;
    UART_DATA = byte;
}

int board_send(void *context, const uint8_t *bytes, size_t len) {
    (void)context;
    for (size_t i = 0; i < len; i++) {
        if (bytes[i] == END || bytes[i] == ESC) put(ESC);
        put(bytes[i] == END ? ESC_END : bytes[i] == ESC ? ESC_ESC : bytes[i]);
    }
    put(END);
    return (int)len;
}

int board_receive(void *context, uint8_t *room, size_t size) {
    static uint8_t frame[1200];
    static size_t filled;
    static bool is_escaped;
    (void)context;
    while (UART_STATE & RX) {
        uint8_t byte = (uint8_t)UART_DATA;
        if (byte == END) {
            size_t len = filled < size ? filled : size;
            memcpy(room, frame, len);
            filled = 0;
            return (int)len;
        }
        if (byte != ESC && filled < sizeof frame) {
            frame[filled++] = !is_escaped ? byte : byte == ESC_END ? END : ESC;
        }
        is_escaped = byte == ESC;
    }
    return 0;
}
