//! A client's certificate stands for an account.

use motemq_test_support::harness::*;

use super::publish_with;

const SETTINGS: &str = "
tls.client_ca = 'clients.pem'
[account.pump]
publish = ['t']
[account.valve]
publish = ['valves/#']
[account.panel]
secret = 'Kq3vT9xLm2Rw7ZpB4nYc'
";

#[test]
fn only_the_right_name_from_the_right_ca_gets_its_rights() {
    let setup = Setup::new(SETTINGS).secure();
    setup.make_ca("clients");
    for name in ["pump", "valve", "stranger"] {
        setup.make_certificate(name, "clients");
    }
    setup.make_ca("forger");
    setup.make_certificate("panel", "forger");
    setup.openssl(
        "req -x509 -newkey ed25519 -nodes -keyout twice.key -out twice.pem -CA clients.pem \
         -CAkey clients.key -subj /CN=pump/CN=valve -addext basicConstraints=CA:FALSE",
    );
    let mut broker = setup.start();
    for url in SECURE.iter().map(|transport| broker.url(transport)) {
        let showing = |name: &str| {
            let [cert, key] = ["pem", "key"].map(|end| broker.setup.file(&format!("{name}.{end}")));
            publish_with(&url, &broker.ca(), &["--cert", &cert, "--key", &key])
        };
        showing("pump").success();
        showing("valve").failure(&["valve", "may not publish"]);
        showing("stranger").failure(&["needs an account"]);
        showing("twice").failure(&["needs an account"]);
        showing("panel").failure(&["another client certificate"]);
        publish_with(&url, &broker.ca(), &[]).failure(&["needs an account"]);
        let with_secret = format!("{url}?ak=panel&sk=Kq3vT9xLm2Rw7ZpB4nYc");
        publish_with(&with_secret, &broker.ca(), &[]).success();
    }
    broker.process.wait_for_stderr("there is no account \"stranger\"");
}
