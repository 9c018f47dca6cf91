//! Settings, and the one line that says why a start failed.

use std::fs;
use std::net::{TcpListener, UdpSocket};

use motemq_test_support::harness::*;

fn try_start(setup: &Setup) -> Exited {
    Process::spawn(setup.command()).wait()
}

#[test]
fn the_banner_says_where_and_who() {
    let mut setup = Setup::new("");
    setup.http.set_port(0);
    let broker = setup.start();
    let data = broker.setup.path("data").canonicalize().unwrap();
    assert_has(&broker.process.stdout(), &[data.to_str().unwrap(), "(sync:", "private networks"]);
    assert_eq!(http(broker.setup.http, "/healthz", "").0, 200);
    assert_eq!(http(broker.setup.http, "/nothing", "").0, 404);
}

#[test]
fn a_taken_port() {
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
    let (tcp, udp) = (tcp.unwrap(), udp.unwrap());
    let mut setups = [""; 3].map(Setup::new);
    let [on_tcp, on_udp] = [tcp.local_addr().unwrap(), udp.local_addr().unwrap()];
    (setups[0].tcp, setups[1].http, setups[2].udp) = (on_tcp, on_tcp, on_udp);
    let clues =
        [(on_tcp, "TCP", "--listen"), (on_tcp, "TCP", "--http"), (on_udp, "UDP", "--listen")];
    for (setup, (address, protocol, flag)) in setups.iter().zip(clues) {
        try_start(setup).failure(&[&format!("{protocol} {address}"), "in use", flag]);
        assert!(!setup.path("data").exists());
    }
}

#[test]
fn a_folder_that_another_broker_holds() {
    let (first, second) = (Broker::start(""), Setup::new(""));
    std::os::unix::fs::symlink(first.setup.path("data"), second.path("data")).unwrap();
    let before = first.setup.fingerprint();
    try_start(&second).failure(&["another broker is using it", "--data-dir"]);
    assert_eq!(first.setup.fingerprint(), before);
}

#[test]
fn a_folder_that_cannot_be_made() {
    // Permissions would not stop root, and a file in the way stops anyone.
    let setup = Setup::new("");
    fs::write(setup.path("data"), "mine").unwrap();
    try_start(&setup).failure(&["cannot use the data folder data", "a file is in the way"]);
    let below = setup.path("data/two\nlines");
    run(&["data", "check", "--data-dir", below.to_str().unwrap()]).failure(&["in the way"]);
    assert_eq!(fs::read(setup.path("data")).unwrap(), b"mine");
}

#[test]
fn a_bad_setting_is_named_with_its_line() {
    let cases: [(&str, &[&str]); 10] = [
        ("[queue]\nqouta = '1MiB'", &["line 3", "queue.qouta", "did you mean queue.quota?"]),
        ("durability = true", &["line 2", "durability", "sync or interval or snapshot"]),
        ("[retry]\n\nack_timeout = 30", &["line 4", "retry.ack_timeout", "unit"]),
        ("queue.quota = ['1MiB']", &["line 2", "queue.quota", "one value"]),
        ("disk.quota = '1KiB'", &["line 2", "disk.quota", "at least"]),
        ("[[queue.rule]]\ngroup = 'g'\nwhen_ful = 'reject'", &["line 4", "when_full"]),
        ("durability = sync", &["line 2", "TOML"]),
        ("durability = “sync”", &["line 2", "U+201C"]),
        ("\"two\\nlines\" = 1", &["line 2", "unknown setting"]),
        ("memory.budget = '1MiB'", &["message.max_size", "memory.budget"]),
    ];
    for (settings, clues) in cases {
        let plain = format!("# Settings\n{settings}\n");
        for text in [format!("\u{feff}{}", plain.replace('\n', "\r\n")), plain] {
            let setup = Setup::new(&text);
            try_start(&setup).failure(clues);
            assert!(!setup.path("data").exists());
        }
    }
}

#[test]
fn a_bad_variable_flag_or_file() {
    let setup = Setup::new("");
    let with = |name, value| Process::spawn(setup.command().env(name, value)).wait();
    with("MOTEMQ_QUEUE_QOUTA", "1").failure(&["did you mean MOTEMQ_QUEUE_QUOTA?"]);
    with("MOTEMQ_QUEUE_QUOTA", "lots").failure(&["MOTEMQ_QUEUE_QUOTA", "lots", "64MiB"]);
    with("MOTEMQ_LOG", "loud").failure(&["MOTEMQ_LOG", "debug"]);
    let with = |args: [&str; 2]| Process::spawn(setup.command().args(args)).wait();
    with(["--durability", "fast"]).failure(&["fast", "sync"]);
    let pasted = with(["--listen", "tcp://127.0.0.1:0?ak=me&sk=hunter2"]);
    assert!(!pasted.stderr.contains("hunter2"));
    pasted.failure(&["HOST:PORT"]);
    fs::remove_file(setup.path("motemq.toml")).unwrap();
    try_start(&setup).failure(&["cannot read", "motemq.toml"]);
}

#[test]
fn nothing_to_listen_on() {
    let setup = Setup::new("");
    let mut serve = motemq(&["serve", "--http", "off", "--listen", ""]);
    Process::spawn(serve.current_dir(setup.path(""))).wait().failure(&["nobody could connect"]);
}

#[test]
fn empty_variables_for_the_file_and_the_log_count_as_unset() {
    let setup = Setup::new("");
    let mut serve = motemq(&["serve", "--http", "off", "--listen", "tcp://127.0.0.1:0"]);
    serve.current_dir(setup.path("")).envs([("MOTEMQ_CONFIG", ""), ("MOTEMQ_LOG", "")]);
    let mut broker = Process::spawn(serve);
    broker.wait_for_stdout("  access ");
    broker.signal(Signal::TERM);
    assert_has(&broker.wait().stderr, &["saved and stopped"]);
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    // As Notepad saves it.
    let file = "\u{feff}durability = 'snapshot'\r\n[access]\r\nanonymous = 'everyone'\r\n";
    let (variable, flag) = (("MOTEMQ_DURABILITY", "interval"), "--durability=sync");
    for (variable, flag, winner) in [
        (None, None, "(snapshot:"),
        (Some(variable), None, "(interval:"),
        (Some(variable), Some(flag), "(sync:"),
    ] {
        let setup = Setup::new(file);
        let mut command = setup.command();
        command.envs(variable).args(flag);
        assert_has(&setup.start_with(command).process.stdout(), &[winner, "ANYWHERE"]);
    }
}
