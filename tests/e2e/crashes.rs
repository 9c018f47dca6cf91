//! `kill -9` and backups under load, with every confirmed message accounted for.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use motemq_client::{Client, Pending};
use motemq_test_support::harness::*;
use tokio::task::JoinHandle;

/// A small quota makes small segments, so that kills land in snapshots and compaction too.
const SETTINGS: &str = "disk.quota = '4MiB'\nretry.ladder = ['1ms']\n";
const KILLS: usize = 15;

#[tokio::test]
async fn sync_loses_nothing_confirmed() {
    kill_again_and_again("sync", 1).await;
}

#[tokio::test]
async fn interval_loses_nothing_confirmed() {
    kill_again_and_again("interval", 2).await;
}

async fn kill_again_and_again(durability: &str, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut broker = Broker::start(&format!("{SETTINGS}durability = '{durability}'"));
    let load = Load::start(&broker).await;
    for _ in 0..KILLS {
        load.advance(random.usize(1..300)).await;
        // Many publishes are in flight, and this sleep picks a random moment among them.
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        broker = broker.end(Signal::KILL).start();
        assert!(!broker.log().contains("damaged"));
    }
    let confirmed = load.finish().await;
    assert_eq!(drain(&broker.client().await, "kept", "away").await, confirmed);
    assert_has(&broker.stop().data(&["check"]).success(), &["no damage"]);
}

#[tokio::test]
async fn a_backup_under_load_restores_all_that_was_confirmed_before_it() {
    let broker = Broker::start(SETTINGS);
    let load = Load::start(&broker).await;
    let mut copies = Vec::new();
    for _ in 0..4 {
        load.advance(500).await;
        let confirmed = load.history.lock().unwrap().kept.len();
        let copy = Setup::new(SETTINGS);
        let [from, to] = [&broker.setup, &copy].map(|s| s.path("data").display().to_string());
        let commands = tokio::task::spawn_blocking(move || {
            assert_has(&run(&["data", "backup", &to, "--data-dir", &from]).success(), &["copied"]);
            assert_has(&run(&["data", "check", "--data-dir", &from]).success(), &["no damage"]);
        });
        // This load usually outlasts the commands, and never reaches the quota.
        load.advance(1000).await;
        commands.await.unwrap();
        copies.push((copy, confirmed));
    }
    let all = load.finish().await;
    for (copy, confirmed) in copies {
        let restored = copy.start();
        let kept = drain(&restored.client().await, "kept", "away").await;
        assert!(kept.len() >= confirmed && all.starts_with(&kept), "{} of {confirmed}", kept.len());
        assert!(!restored.log().contains("damaged"));
    }
}

/// Two publishers and a consumer, which reconnect and resend by themselves.
///
/// The topic `kept` goes to a group with no member. `passing` goes only to the consumer, whose acks
/// can confirm a publish without a write.
struct Load {
    history: Arc<Mutex<History>>,
    publishers: [JoinHandle<()>; 2],
}

#[derive(Default)]
struct History {
    /// The most that each publisher may publish. `None` tells them to stop.
    allowed: Option<usize>,
    /// The confirmed payloads of `kept`, in order.
    kept: Vec<String>,
    confirmed: HashSet<String>,
    consumed: HashSet<String>,
    /// The payload of each id that was confirmed or delivered.
    ids: HashMap<u64, String>,
}

impl Load {
    const WINDOW: usize = 100;

    async fn start(broker: &Broker) -> Self {
        let history = Arc::new(Mutex::new(History { allowed: Some(0), ..History::default() }));
        let consumer =
            soon(Client::builder().window(256).connect(&broker.url("tcp"))).await.unwrap();
        create_group(&consumer, "kept", "away").await;
        let mut everything = soon(consumer.subscribe("+").group("live")).await.unwrap();
        let publishers = [("kept", broker.client().await), ("passing", broker.client().await)]
            .map(|(topic, client)| tokio::spawn(Self::publish(client, topic, history.clone())));
        let load = Self { history: history.clone(), publishers };
        tokio::spawn(async move {
            while let Ok(message) = everything.recv().await {
                let mut history = history.lock().unwrap();
                history.note_id(message.id(), &message.text());
                history.consumed.insert(message.text().into_owned());
            }
        });
        load
    }

    /// Waits for `count` more confirms on `kept`, and leaves more publishes in flight.
    async fn advance(&self, count: usize) {
        let target = self.history.lock().unwrap().kept.len() + count;
        self.history.lock().unwrap().allowed = Some(target + 3 * Self::WINDOW);
        eventually("more confirms", || self.history.lock().unwrap().kept.len() >= target).await;
    }

    /// Checks that the consumer got all that was confirmed and nothing else, and returns `kept`.
    async fn finish(self) -> Vec<String> {
        self.history.lock().unwrap().allowed = None;
        for publisher in self.publishers {
            soon(publisher).await.unwrap();
        }
        eventually("every confirmed message to be consumed", || {
            let history = self.history.lock().unwrap();
            history.confirmed.is_subset(&history.consumed)
        })
        .await;
        let history = self.history.lock().unwrap();
        assert_eq!(history.consumed.len(), history.confirmed.len());
        history.kept.clone()
    }

    async fn publish(client: Client, topic: &str, history: Arc<Mutex<History>>) {
        let mut pending = VecDeque::<(String, Pending)>::new();
        let mut sent = 0;
        loop {
            let allowed = history.lock().unwrap().allowed;
            if allowed.is_some_and(|allowed| sent < allowed) && pending.len() < Self::WINDOW {
                let width = if topic == "kept" { 100 } else { 300 };
                let payload = format!("{topic} {sent:width$}");
                let confirm = client.publish(topic, &payload).pipeline().await.unwrap();
                pending.push_back((payload, confirm));
                sent += 1;
            } else if let Some((payload, confirm)) = pending.pop_front() {
                let id = confirm.await.unwrap().id;
                let mut history = history.lock().unwrap();
                history.note_id(id, &payload);
                history.kept.extend((topic == "kept").then(|| payload.clone()));
                history.confirmed.insert(payload);
            } else if allowed.is_some() {
                eventually("permission to publish more", || {
                    history.lock().unwrap().allowed != allowed
                })
                .await;
            } else {
                return;
            }
        }
    }
}

impl History {
    fn note_id(&mut self, id: u64, payload: &str) {
        assert_eq!(self.ids.entry(id).or_insert(payload.into()), payload, "id {id} was reused");
    }
}
