//! Accounts through the API.

use serde_json::json;

use super::request::basic;
use super::{AdminApi, column, encode, start};

#[test]
fn an_account_is_added_changed_rotated_and_removed_and_each_holds_at_once() {
    let broker = start("[account.fixed]\nsecret = 'a secret that is long enough'");
    let key = "shed/温度 1";
    let route = format!("accounts/{}", encode(key));
    let added =
        broker.call("POST accounts", json!({ "key": key, "publish": ["a"] }).to_string()).ok();
    let publish = |secret: &serde_json::Value, topic: &str| {
        let line = format!("POST /api/v1/publish?topic={topic}");
        broker.request(&line, &basic(key, secret.as_str().unwrap()), b"").status
    };
    assert_eq!([publish(&added["secret"], "a"), publish(&added["secret"], "b")], [200, 403]);
    broker.call(&format!("PUT {route}/rules"), r#"{"publish": ["b"], "groups": []}"#).ok();
    assert_eq!([publish(&added["secret"], "a"), publish(&added["secret"], "b")], [403, 200]);
    let listed = broker.list("accounts?limit=1");
    assert_eq!(column(&listed, "key"), ["fixed", key]);
    assert_eq!(column(&listed, "groups"), ["null", "[]"]);
    assert!(!json!(listed).to_string().contains("secret"));

    let rotated = broker.call(&format!("POST {route}/rotate"), "").ok();
    assert_eq!([publish(&added["secret"], "b"), publish(&rotated["secret"], "b")], [401, 200]);
    broker.call(&format!("DELETE {route}"), "").ok();
    assert_eq!(publish(&rotated["secret"], "b"), 401);
    broker.call(&format!("DELETE {route}"), "").fails(404, "key");
    assert!(!broker.log().contains(rotated["secret"].as_str().unwrap()));
}

#[test]
fn a_mistake_changes_no_account() {
    let broker = start("[account.fixed]\nsecret = 'a secret that is long enough'");
    broker.call("POST accounts", r#"{"key": "a", "publish": "a"}"#).fails(400, "publish");
    for (line, body, cause) in [
        ("POST accounts", r#"{"key": "a", "publish": ["a/*"]}"#, "the wildcards are"),
        ("POST accounts", r#"{"key": "$operator"}"#, "cannot be an access key"),
        ("POST accounts", r#"{"key": "fixed"}"#, "exists already"),
        ("PUT accounts/fixed/rules", "{}", "config file"),
        ("DELETE accounts/fixed", "", "config file"),
    ] {
        let response = broker.call(line, body);
        assert!(response.status == 400 && response.text().contains(cause), "{}", response.text());
    }
    assert_eq!(column(&broker.list("accounts?"), "key"), ["fixed"]);
}

#[test]
fn new_rules_leave_the_rest_of_a_file_that_was_edited_by_hand() {
    let broker = start("");
    let path = broker.setup.path("data/accounts.toml");
    let text = "[account.a]\r\n# the barn\r\npublish = [\r\n  'x',\r\n]\r\nsecret = 'a secret that is long enough'\r\nmax_connections = 2";
    std::fs::write(&path, text).unwrap();
    let put = || broker.call("PUT accounts/a/rules", r#"{"subscribe": ["y"]}"#).status == 204;
    motemq_test_support::harness::wait_until("the account", put);
    let expected = text.replace("publish = [\r\n  'x',\r\n]\r\n", "") + "\nsubscribe = [\"y\"]\n";
    assert_eq!(std::fs::read_to_string(path).unwrap(), expected);
}
