//! Typed telemetry, as the device sends and takes it.

use motemq_client::Qos;
use motemq_client::sans_io::Error;
use motemq_client::typed::{self, DecodeError, Topic};
use motemq_client::wire::options::{Options, PutOption, SCHEMA};
use motemq_client::wire::{BrokerFrame, Deliver};
use postcard_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::peer::{OnStream, core, deliver};

#[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
struct Reading {
    c: f32,
    mv: [u16; 2],
    door: Option<Door>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, Schema)]
enum Door {
    Shut,
    Ajar(u8),
}

const READING: Reading = Reading { c: 21.5, mv: [300, 1], door: Some(Door::Ajar(9)) };
const PAYLOAD: &[u8] = b"\0\0\xAC\x41\xAC\x02\x01\x01\x01\x09";
const ITS_SCHEMA: &[u8] =
    b"\x14\x03\x01c\x0C\x02mv\x11\x02\x04\x04door\x0F\x15\x02\x04Shut\0\x04Ajar\x02";

#[test]
fn the_schema_goes_out_once_on_each_connection() {
    let mut device = OnStream::connected(core(256));
    let mut scratch = [0; 40];
    let topic = Topic::announce(&mut device.core, "t", &mut scratch).unwrap();
    let publication = topic.publication(&READING, &mut scratch).unwrap().qos(Qos::AtMostOnce);
    for _ in 0..2 {
        device.core.publish(&publication).unwrap();
    }
    let alias = [&[4 + ITS_SCHEMA.len() as u8, 6, 0, 1, b't'], ITS_SCHEMA].concat();
    let brief = [b"\x0C\x05\0", PAYLOAD].concat();
    assert_eq!(device.link.poll_transmit(&mut device.core), [&alias[..], &brief, &brief].concat());
    device.sent();
    device.reconnect();
    assert!(device.link.poll_transmit(&mut device.core).ends_with(&alias));
}

#[test]
fn a_scratch_too_small_names_the_size() {
    let mut core = core(256);
    let announced = Topic::<Reading>::announce(&mut core, "t", &mut [0; 4]);
    assert_eq!(announced.err(), Some(Error::BufferTooSmall { needed: ITS_SCHEMA.len() }));
    let topic = Topic::announce(&mut core, "t", &mut [0; 40]).unwrap();
    let error = topic.publication(&READING, &mut [0; 4]).err();
    assert_eq!(error, Some(Error::BufferTooSmall { needed: PAYLOAD.len() }));
    let error = core.alias_with_schema("t", &[0; 1025]).err();
    assert_eq!(error, Some(Error::SchemaTooLong));
}

#[test]
fn only_the_same_type_decodes() {
    let decode = |schema: Option<&[u8]>, payload| {
        let BrokerFrame::Deliver(plain) = deliver(0, 0, "t", "") else { unreachable!() };
        let mut options = Vec::new();
        schema.iter().for_each(|schema| options.put_option(SCHEMA, schema));
        typed::decode::<Reading>(&Deliver { options: Options(&options), payload, ..plain })
    };
    assert_eq!(decode(Some(ITS_SCHEMA), PAYLOAD), Ok(READING));
    assert_eq!(decode(None, PAYLOAD), Err(DecodeError::Untyped));
    let mut renamed = ITS_SCHEMA.to_vec();
    renamed[3] = b'f';
    for other in [&renamed, &ITS_SCHEMA[..9], &[ITS_SCHEMA, &[0]].concat()] {
        assert_eq!(decode(Some(other), PAYLOAD), Err(DecodeError::OtherType));
    }
    for misfit in [&PAYLOAD[..9], b"\0\0\0\0\0\0\0extra"] {
        assert_eq!(decode(Some(ITS_SCHEMA), misfit), Err(DecodeError::Misfit));
    }
}
