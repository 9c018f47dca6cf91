//! Makes the cluster's streams, and gives them as many replicas as there are servers for.

use serde_json::{Value, json};

use super::ACK_WAIT;
use super::jetstream::{Failure, JetStream, code, number, unless};
use super::subjects::{SCHEDULER, Stream, Subjects};
use crate::config::ClusterSettings;

/// The replicas that a stream needs to survive the loss of a server.
pub const REPLICAS: u64 = 3;

/// Makes the streams that are missing, and gives them the quota.
pub async fn make_streams(js: &JetStream, settings: &ClusterSettings) -> Result<(), Failure> {
    let (subjects, server) = (Subjects::new(&settings.name), js.client().server_info());
    // Servers that are known of must all take part, though they may still be starting.
    let servers = server.cluster.map_or(1, |_| server.connect_urls.len().max(settings.urls.len()));
    for stream in Stream::ALL {
        let name = subjects.stream(stream);
        let max_bytes = if stream == Stream::Claims { 16 << 20 } else { settings.quota };
        if let Some(mut info) =
            unless(code::NO_STREAM, js.call("STREAM.INFO", &name, Value::Null).await)?
        {
            // Lowering it below what is there would have JetStream drop messages.
            let max_bytes = max_bytes.max(number(&info["state"]["bytes"]));
            if info["config"]["max_bytes"] != max_bytes {
                info["config"]["max_bytes"] = max_bytes.into();
                js.call("STREAM.UPDATE", &name, info["config"].take()).await?;
            }
            continue;
        }
        let (retention, per_subject) = match stream {
            Stream::Log => ("interest", -1),
            Stream::Held => ("workqueue", -1),
            Stream::Retained | Stream::Claims => ("limits", 1),
        };
        let config = json!({
            "name": name,
            "subjects": [subjects.within(stream, ">")],
            "storage": "file",
            "retention": retention,
            "max_msgs_per_subject": per_subject,
            "max_bytes": max_bytes,
            "discard": "new",
        });
        with_most_replicas(js, "STREAM.CREATE", config, REPLICAS.min(servers as u64)).await?;
    }
    let config = consumer(&subjects.schedule("*"));
    js.put_consumer(&subjects.stream(Stream::Held), SCHEDULER, config).await.map(drop)
}

/// The settings of a consumer whose messages are acked one by one.
pub fn consumer(pattern: &str) -> Value {
    json!({
        "filter_subject": pattern,
        "deliver_policy": "all",
        "ack_policy": "explicit",
        "ack_wait": ACK_WAIT.as_nanos() as u64,
        // There is no limit, since delayed messages would count against it.
        "max_ack_pending": -1,
        "max_waiting": 4096,
    })
}

/// Gives the streams more replicas, if they have too few and servers have been added. Returns how
/// many the stream with the fewest has.
pub async fn raise_replicas(js: &JetStream, subjects: &Subjects) -> Result<u64, Failure> {
    let mut fewest = u64::MAX;
    for name in Stream::ALL.map(|stream| subjects.stream(stream)) {
        let mut info = js.call("STREAM.INFO", &name, Value::Null).await?;
        let (mut count, is_clustered) = (replicas(&info), info["cluster"]["name"].is_string());
        if is_clustered && count < REPLICAS {
            let raised = with_most_replicas(js, "STREAM.UPDATE", info["config"].take(), count + 1);
            match raised.await {
                Ok(_) => count = replicas(&js.call("STREAM.INFO", &name, Value::Null).await?),
                Err(failure) if failure.is_transient() => return Err(failure),
                // There are no servers for more.
                Err(_) => {}
            }
        }
        fewest = fewest.min(count);
    }
    Ok(fewest)
}

/// How many servers have a stream. That can be fewer than its settings ask for.
pub fn replicas(info: &Value) -> u64 {
    let followers = info["cluster"]["replicas"].as_array().map_or(0, Vec::len) as u64;
    number(&info["config"]["num_replicas"]).min(1 + followers)
}

/// Creates or updates a stream, with the most replicas that JetStream agrees to. Only asking finds
/// that number, since servers with `no_advertise` do not name each other.
async fn with_most_replicas(
    js: &JetStream,
    verb: &str,
    mut config: Value,
    least: u64,
) -> Result<Value, Failure> {
    let (name, mut count) = (config["name"].as_str().unwrap_or_default().to_owned(), REPLICAS);
    loop {
        config["num_replicas"] = count.into();
        match js.call(verb, &name, config.clone()).await {
            Err(failure) if count > least && !failure.is_transient() => count -= 1,
            answer => return answer,
        }
    }
}
