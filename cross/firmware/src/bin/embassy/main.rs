//! Runs [`sensor`] on embassy-net, with IP packets on the serial line in place of Wi-Fi.
#![no_std]
#![no_main]

mod sensor;

use core::net::Ipv4Addr;
use core::task::Context;

use embassy_futures::select::select;
use embassy_net::driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};
use embassy_net::{Config, Ipv4Cidr, StackResources, StaticConfigV4};
use embassy_time::Duration;
use motemq_client::device::Socket;
use motemq_client::sans_io::Account;
use motemq_client::wire::DEFAULT_PORT;
use motemq_firmware::slip::Slip;
use motemq_firmware::{KEY, PERIOD_MS, SECRET, board, buffer};

const MTU: usize = 1280;
/// Both ends of the serial line, in a range that is kept for examples.
const BOARD: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const BROKER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

#[cortex_m_rt::entry]
fn main() -> ! {
    let slip = Slip::new(board::start(), buffer!(MTU));
    let line = Line { slip, received: buffer!(MTU), sent: buffer!(MTU) };
    let (address, dns_servers) = (Ipv4Cidr::new(BOARD, 24), Default::default());
    let config = Config::ipv4_static(StaticConfigV4 { address, gateway: None, dns_servers });
    let mut resources = StackResources::<1>::new();
    let random = || u64::from_le_bytes(board::random());
    let (stack, mut network) = embassy_net::new(line, config, &mut resources, random());

    let (broker, account) = ((BROKER, DEFAULT_PORT).into(), Account::new(KEY, SECRET));
    let period = Duration::from_millis(PERIOD_MS);
    let sensor = sensor::run(stack, broker, account, period, (random(), board::random()));
    board::block_on(select(sensor, network.run()));
    panic!("the sensor has stopped");
}

/// The network interface.
struct Line {
    slip: Slip,
    received: &'static mut [u8],
    sent: &'static mut [u8],
}

struct Received<'a>(&'a mut [u8]);

struct Room<'a>(&'a mut Slip, &'a mut [u8]);

impl Driver for Line {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: &mut Context) -> Option<(Received<'_>, Room<'_>)> {
        let Ok(len) = self.slip.receive(self.received);
        Some((Received(&mut self.received[..len?]), Room(&mut self.slip, self.sent)))
    }

    fn transmit(&mut self, _: &mut Context) -> Option<Room<'_>> {
        Some(Room(&mut self.slip, self.sent))
    }

    fn link_state(&mut self, _: &mut Context) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = MTU;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ip
    }
}

impl RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let filled = fill(&mut self.1[..len]);
        let Ok(()) = self.0.send(&self.1[..len]);
        filled
    }
}
