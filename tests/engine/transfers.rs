//! A small device fetches a large retained value in pieces.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use fastrand::Rng;
use motemq_client::sans_io::{Progress, Transfer};
use motemq_test_support::udp_network::{ACCOUNT, UdpNetwork};

/// What outlasts a reset of the device.
#[derive(Default)]
struct Flash {
    bytes: Vec<u8>,
    progress: Progress,
    written: usize,
}

struct Download {
    net: UdpNetwork,
    flash: Rc<RefCell<Flash>>,
    rng: Rng,
}

impl Download {
    fn start(image: &[u8]) -> Self {
        let mut net = UdpNetwork::new(ACCOUNT);
        (net.config.max_frame, net.config.transfers) = (256, true);
        net.retain("firmware", image);
        let mut download = Self { net, flash: Rc::default(), rng: Rng::with_seed(7) };
        download.reset();
        download
    }

    fn reset(&mut self) {
        let flash = self.flash.clone();
        let mut transfer = Transfer::new("firmware", flash.borrow().progress);
        self.net.firmware = Some(Box::new(move |core, _, event| {
            let Some(event) = event else { return transfer.poll(core).unwrap() };
            if let Some(piece) = transfer.handle(event).unwrap() {
                let flash = &mut *flash.borrow_mut();
                assert!(piece.offset == 0 || piece.offset as usize == flash.bytes.len());
                flash.bytes.truncate(piece.offset as usize);
                flash.bytes.extend(piece.payload);
                flash.written += piece.payload.len();
                flash.progress = transfer.progress();
            }
        }));
        self.net.boot().unwrap_err();
    }

    /// Runs until `bytes` have arrived, and loses 30% of the datagrams in each direction.
    fn run_until(&mut self, bytes: usize) {
        let arrived = (0..1_000_000).any(|_| {
            match self.net.in_transit.pop_front() {
                Some(_) if self.rng.u8(..100) < 30 => {}
                Some(packet) => self.net.deliver(packet),
                None => self.net.jump(20),
            }
            self.flash.borrow().bytes.len() >= bytes
        });
        assert!(arrived, "it stopped at {:?}", self.flash.borrow().progress);
    }

    fn verify(&self) -> bool {
        let Flash { bytes, progress, .. } = &*self.flash.borrow();
        let Ok(is_right) = progress.verify(|offset, block| {
            block.copy_from_slice(&bytes[offset as usize..][..block.len()]);
            Ok::<_, Infallible>(())
        });
        is_right
    }
}

fn image(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    Vec::from_iter((0..len).map(|_| rng.u8(..)))
}

#[test]
fn a_megabyte_arrives_through_loss_a_reset_and_a_restart() {
    let image = image(1, 1_000_000);
    let mut download = Download::start(&image);
    download.run_until(300_000);
    download.reset();
    download.run_until(600_000);
    assert!(!download.verify());
    download.net.restart_broker();
    download.run_until(image.len());
    assert!(download.flash.borrow().bytes == image && download.verify());
    assert_eq!(download.flash.borrow().written, image.len(), "no piece came twice");
    println!("{} s, {} datagrams", download.net.now / 1000, download.net.capture.len());

    download.flash.borrow_mut().bytes[123_456] ^= 1;
    assert!(!download.verify());
}

#[test]
fn a_value_that_is_replaced_meanwhile_starts_again() {
    let mut download = Download::start(&image(1, 20_000));
    download.run_until(10_000);
    let newer = image(2, 30_001);
    download.net.retain("firmware", &newer);
    download.run_until(newer.len());
    assert!(download.flash.borrow().bytes == newer && download.verify());
}
