//! `motemq request`: publishes a request, and prints the answer.

use std::ffi::OsString;
use std::io::Write;
use std::time::Duration;

use motemq_client::Client;
use motemq_wire::topic;

use super::Outcome;
use super::connection::{block_on, connect};

#[derive(clap::Args)]
pub struct Args {
    /// The broker, as for pub
    url: String,
    /// Where the request goes, such as pumps/1/command
    topic: String,
    /// The payload
    #[arg(allow_negative_numbers = true)]
    message: OsString,
    /// Fail after this long, and have the broker discard the request if it is still undelivered
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    #[arg(default_value = "10s")]
    timeout: Duration,
    /// Ask for the answer on a random topic below this one
    #[arg(long, value_name = "TOPIC", default_value = "replies")]
    response_prefix: String,
    #[command(flatten)]
    tls: super::tls::Flags,
}

pub fn run(args: Args) -> Outcome {
    topic::check_topic(&args.topic).map_err(|error| format!("bad topic: {error}"))?;
    block_on(async {
        let client = connect(Client::builder(), &args.url, &args.tls).await?;
        let request = client.request(&args.topic, args.message.as_encoded_bytes());
        let answer = request.timeout(args.timeout).response_prefix(&args.response_prefix).await?;
        let typed = answer.to_json();
        let payload = typed.as_ref().map_or(answer.payload(), String::as_bytes);
        std::io::stdout().write_all(&[payload, b"\n"].concat())?;
        Ok(client.close().await?)
    })
}
