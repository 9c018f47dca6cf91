//! Checking settings without a start, and changing them under a running broker.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use motemq_test_support::harness::*;

fn command(setup: &Setup, args: &[&str], input: &str) -> Exited {
    let mut command = motemq(args);
    command.args(["--config", "motemq.toml", "--data-dir", "data"]).current_dir(setup.path(""));
    Process::spawn_with_input(command, input.as_bytes()).wait()
}

fn check(setup: &Setup) -> Exited {
    command(setup, &["config", "check"], "")
}

#[test]
fn a_check_finds_what_would_stop_a_start_and_touches_nothing() {
    let setup = Setup::new("queue.quota = '1MiB'");
    assert_eq!(check(&setup).success(), "the settings are valid\n");
    assert!(!setup.path("data").exists());
    check(&Setup::new("\nqueue.qouta = 1")).failure(&["line 2", "queue.quota"]);
    check(&Setup::new("memory.budget = '1MiB'\nmessage.max_size = '1MiB'")).failure(&["quarter"]);
    if cfg!(feature = "tls") {
        check(&Setup::new("tls.cert = 'gone.pem'")).failure(&["gone.pem"]);
        check(&Setup::new("tls.client_ca = 'gone.pem'")).failure(&["gone.pem"]);
    }
    // The ports and the data folder of a running broker are no obstacle.
    let broker = setup.start();
    check(&broker.setup).success();
    fs::write(broker.setup.path("data/accounts.toml"), "[account.a]\nsecret = 1").unwrap();
    check(&broker.setup).failure(&["accounts.toml, line 2"]);
}

#[test]
fn every_kind_of_password_calls_for_a_private_file() {
    let uplink = "uplink = ['mqtt://user:password@127.0.0.1:9']";
    let passwords = ["admin.password = 'x'", "cluster.password = 'x'", "account.a.secret = 'x'"];
    let others = cfg!(all(feature = "uplink", feature = "mqtt")).then_some(uplink);
    for settings in passwords.into_iter().chain(others).chain(["cluster.user = 'x'"]) {
        let setup = Setup::new(settings);
        for mode in [0o644, 0o600] {
            fs::set_permissions(setup.path("motemq.toml"), PermissionsExt::from_mode(mode))
                .unwrap();
            let is_exposed = mode == 0o644 && !settings.contains(".user");
            assert_eq!(check(&setup).success().contains("chmod 600"), is_exposed, "{settings}");
        }
    }
    let setup = Setup::new(passwords[0]);
    fs::set_permissions(setup.path("motemq.toml"), PermissionsExt::from_mode(0o644)).unwrap();
    setup.start().process.wait_for_stderr("chmod 600");
}

#[cfg(feature = "uplink")]
#[test]
fn a_change_that_needs_a_restart_is_logged() {
    let upstream = Broker::start("");
    let settings = |top: &str, out: &str| {
        format!("{top}\n[[uplink]]\nurl = '{}'\nout = ['{out}']\n", upstream.url("tcp"))
    };
    let mut broker = Broker::start(&settings("queue.quota = '1MiB'", "a"));
    let path = broker.setup.path("motemq.toml");
    // Comments, rules of access, and a setting that a flag overrides need none.
    let harmless = "queue.quota = '1MiB' # why\naccess.anonymous = 'nobody'\ndata_dir = 'other'";
    fs::write(&path, settings(harmless, "a")).unwrap();
    broker.process.wait_for_stderr("access is now");
    assert!(!broker.log().contains("restart"), "{}", broker.log());

    fs::write(&path, settings("watch.quota = '1MiB'", "b")).unwrap();
    broker.process.wait_for_stderr("a change to queue.quota, uplink, watch.quota needs a restart");
}

#[test]
fn an_account_takes_a_chosen_secret_and_then_a_new_one() {
    let mut broker = Broker::start("[account.fixed]\nsecret = 'in the settings'");
    let account =
        |args: &[&str], input| command(&broker.setup, &[&["account"], args].concat(), input);
    let login = |ended: Exited| ended.success().trim().split_once('?').unwrap().1.to_owned();
    let chosen =
        login(account(&["add", "pump", "--secret-stdin", "--publish", "p"], "a&b \"c\"\n"));
    assert_eq!(chosen, "ak=pump&sk=a%26b%20%22c%22");
    account(&["add", "fan", "--secret-stdin"], "").failure(&["bad secret", "empty"]);
    account(&["rotate", "fan"], "").failure(&["no account"]);
    account(&["rotate", "fixed"], "").failure(&["config file", "change it there"]);
    let publish = |login: &str| run(&["pub", &format!("{}?{login}", broker.url("tcp")), "p", "1"]);
    wait_until("the account", || broker.log().contains("2 accounts"));
    publish(&chosen).success();

    let rotated = login(account(&["rotate", "pump"], ""));
    wait_until("the new secret", || publish(&rotated).code == Some(0));
    publish(&chosen).failure(&["secret is wrong"]);
    assert_has(&account(&["list"], "").success(), &["publish = [\"p\"]"]);
    broker.process.wait_for_stderr("guessable");
}

#[test]
fn a_backup_says_which_accounts_it_lacks() {
    let setup = Broker::start("[account.fixed]\nsecret = 'in the settings'").stop();
    let ended = command(&setup, &["data", "backup", "copy"], "");
    assert_has(&ended.stderr, &["lacks the config file", "account \"fixed\""]);
    ended.success();
    let ended = setup.data(&["backup", setup.path("other").to_str().unwrap()]);
    assert_has(&ended.stderr, &["lacks the config file", "any accounts"]);
}
