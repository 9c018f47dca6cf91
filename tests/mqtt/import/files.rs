//! Mosquitto's config files as people have them, and where the results go.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use motemq_test_support::harness::*;

use super::*;

fn settings(setup: &Setup) -> String {
    fs::read_to_string(setup.path("motemq.toml")).unwrap()
}

fn names_in(setup: &Setup, folder: &str) -> Vec<String> {
    let names = fs::read_dir(setup.path(folder)).unwrap().map(|it| it.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn included_files_are_read_in_mosquittos_order_whatever_their_form() {
    let setup = site("include_dir conf d\nlog_dest file /var/log/x\npid_file /run/x\nfrobnicate 1");
    write(&setup, "conf d/a.conf", "\u{FEFF}# Fr\r\n\r\n  max_keepalive\t30  # seconds\r\n");
    write(&setup, "conf d/B.conf", "max_keepalive 90\r\nlistener 9001\r\nprotocol websockets");
    write(&setup, "conf d/c.conf.old", "max_keepalive 5");
    let limits = "message_size_limit 33554432\nmax_inflight_messages 0\nqueue_qos0_messages true";
    write(&setup, "conf d/limits.conf", &format!("{limits}\npersistent_client_expiration 2w"));
    fs::write(setup.path("old/conf d/latin1.conf"), b"# Gr\xFC\xDFe\nmax_queued_messages 5")
        .unwrap();
    let report = import(&setup, &[]).success();
    assert_has(&report, &["line 4 (log_dest): the broker logs", "pid_file: MoteMQ does not need"]);
    assert_has(&report, &["line 6 (frobnicate)", "latin1.conf, line 2 (max_queued_messages)"]);
    let expected = [
        "max_keep_alive = \"90s\"",
        "\"tcp://:9001\"",
        "max_size = \"32MiB\"",
        "budget = \"128MiB\"",
        "max_inflight = \"16384\"",
        "offline_qos0 = \"keep\"",
        "expiry = \"14d\"",
    ];
    assert_has(&settings(&setup), &expected);
}

#[test]
fn the_card_is_written_no_more_often_than_safety_needs() {
    for (lines, expected) in [
        ("", ["durability = \"snapshot\"", "save = [\"1h 1\"]"]),
        ("persistence true", ["durability = \"interval\"", "sync_interval = \"900s\""]),
        ("persistence true\nautosave_interval 1", ["\"interval\"", "sync_interval = \"500ms\""]),
        (
            "persistence true\nautosave_interval 86400",
            ["\"interval\"", "sync_interval = \"3600s\""],
        ),
        ("persistence true\nautosave_interval 0", ["\"snapshot\"", "save = []"]),
        ("persistence true\nautosave_on_changes true", ["durability = \"sync\"", ""]),
    ] {
        let setup = site(lines);
        let report = import(&setup, &[]).success();
        assert_has(&settings(&setup), &expected);
        assert_eq!(report.contains("set durability = \"sync\""), !lines.contains("on_changes"));
    }
}

#[test]
fn a_containers_paths_are_found_below_a_root() {
    let setup = site("password_file /mosquitto/config/passwords");
    write(&setup, "mosquitto/config/passwords", "pump:x");
    import(&setup, &[]).failure(&["cannot read /mosquitto/config/passwords", "--root"]);
    assert_has(&import(&setup, &["--root", "old"]).success(), &["1 account"]);
}

#[test]
fn nothing_is_overwritten_and_nothing_is_left_half_made() {
    let setup = site("password_file passwords\nacl_file acl\nsys_interval often");
    add_users(&setup, &["pump"]);
    write(&setup, "acl", "user pump\ntopic reed x");
    import(&setup, &[]).failure(&["acl, line 2", "write read, write"]);
    write(&setup, "acl", "");
    // This mistake is met after the data folder has been staged.
    import(&setup, &[]).failure(&["line 5 (sys_interval)", "whole number"]);
    assert_eq!(names_in(&setup, ""), ["old"]);

    write(&setup, "mosquitto.conf", "listener 1\npassword_file passwords");
    let dry = import(&setup, &["--dry-run"]).success();
    assert_eq!(names_in(&setup, ""), ["old"]);
    fs::create_dir_all(setup.path("data/mine")).unwrap();
    import(&setup, &[]).failure(&["data is not empty"]);
    // A folder that exists is filled in place, even if a killed import has left its files there.
    fs::rename(setup.path("data/mine"), setup.path("data/.motemq-import")).unwrap();
    fs::write(setup.path("data/.motemq-import/accounts.toml"), "stale").unwrap();
    let real = import(&setup, &[]).success();
    assert_eq!(dry.rsplit_once("This was").unwrap().0, real.rsplit_once("Wrote").unwrap().0);
    assert_eq!(names_in(&setup, ""), ["data", "motemq.toml", "old"]);
    assert_eq!(names_in(&setup, "data"), ["accounts.toml"]);
    for name in ["motemq.toml", "data/accounts.toml"] {
        assert_eq!(setup.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    import(&setup, &[]).failure(&["motemq.toml exists"]);

    // A config file that cannot be written takes the data with it.
    let (conf, data) = (setup.path("old/mosquitto.conf"), setup.path("new/data"));
    let import = motemq::import::Mosquitto::new(conf, setup.path("old/acl/motemq.toml"), data);
    assert_has(&import.run(|_| {}).unwrap_err().to_string(), &["cannot write"]);
    assert_eq!(names_in(&setup, ""), ["data", "motemq.toml", "old"]);
}
