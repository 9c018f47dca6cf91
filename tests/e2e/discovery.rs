//! Discovery, against python-zeroconf, in a network namespace that no packet can leave.

use std::process::Command;

use motemq_test_support::harness::*;

#[test]
fn zeroconf_finds_the_broker_and_the_commands_find_a_local_name() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net"]).arg(python()).current_dir(&folder);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/discovery.py"));
    command.arg(motemq(&[]).get_program());
    assert_eq!(Process::spawn(command).wait().success(), "passed\n");
}
