//! Clients of a broker that runs in the same program.

use motemq::{Broker, Config};
use motemq_client::{Client, Status};
use motemq_test_support::harness::{next, soon};

fn start(folder: &tempfile::TempDir) -> Broker {
    let settings = [
        ("data_dir", folder.path().to_str().unwrap()),
        ("server.listen", ""),
        ("server.http", "off"),
        ("access.anonymous", "nobody"),
    ];
    let with = |config: Config, (key, value)| config.with(key, value).unwrap();
    Broker::start(settings.into_iter().fold(Config::default(), with)).unwrap()
}

#[tokio::test]
async fn a_client_needs_no_socket_and_no_account() {
    let folder = tempfile::tempdir().unwrap();
    let broker = start(&folder);
    assert!(broker.urls().is_empty());
    let session = || Client::builder().name("logger").session();
    let logger = soon(broker.client_with(session())).await.unwrap();
    let mut messages = soon(logger.subscribe("t")).await.unwrap();
    let sender = soon(broker.client()).await.unwrap();
    let large = vec![7; 3 << 20];
    soon(sender.publish("t", &large)).await.unwrap();
    assert!(next(&mut messages).await.payload() == large);
    soon(logger.close()).await.unwrap();
    soon(sender.publish("t", "kept")).await.unwrap();

    broker.stop().unwrap();
    let mut status = sender.status();
    soon(status.wait_for(|it| matches!(it, Status::Reconnecting(_)))).await.unwrap();

    let broker = start(&folder);
    let logger = soon(broker.client_with(session())).await.unwrap();
    assert_eq!(next(&mut soon(logger.subscribe("t")).await.unwrap()).await.text(), "kept");
}
