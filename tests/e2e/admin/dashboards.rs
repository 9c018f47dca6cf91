//! Saved dashboards: their checks, and their file.

use serde_json::json;

use super::{AdminApi, column, start};

/// The file in format 1, which every later release must read.
const STORED: &str = r#"{"dashboards":[{"id":"shed","name":"Shed","tiles":[{"command":{"off":"0","on":"1","retain":true,"topic":"fan/set"},"kind":"switch","series":[{"color":2,"field":"on","topic":"fan"}],"title":"Fan","unit":""}],"version":3}],"format":1}"#;

#[test]
fn a_stored_dashboard_is_read_and_changed_only_from_its_own_version() {
    let broker = start("");
    std::fs::write(broker.setup.path("data/dashboards.json"), STORED).unwrap();
    let stored: serde_json::Value = serde_json::from_str(STORED).unwrap();
    assert_eq!(broker.get("dashboards")["items"], stored["dashboards"]);
    let body = stored["dashboards"][0].to_string();
    assert_eq!(broker.call("PUT dashboards/shed", &body).ok()["version"], 4);
    broker.call("PUT dashboards/shed", &body).fails(409, "version");
    broker.call("PUT dashboards/shed", r#"{"name": "Another"}"#).fails(409, "version");
    broker.call("DELETE dashboards/shed", "").ok();
    broker.call("DELETE dashboards/shed", "").fails(404, "id");
}

#[test]
fn a_bad_dashboard_is_refused_with_its_cause() {
    let broker = start("");
    let lamp = |series| json!({ "kind": "lamp", "series": series });
    for (tiles, cause) in [
        (json!([lamp(json!([]))]), "tile 1: choose what it shows"),
        (json!([lamp(json!([{ "topic": "a/#" }]))]), "bad topic"),
        (json!([{ "kind": "button" }]), "needs a command"),
        (json!([{ "kind": "gauge" }]), "unknown variant"),
        (json!(vec![lamp(json!([{ "topic": "a" }])); 61]), "may have 60 tiles"),
    ] {
        let response =
            broker.call("PUT dashboards/a", json!({ "name": "A", "tiles": tiles }).to_string());
        assert!(response.status == 400 && response.text().contains(cause), "{}", response.text());
    }
    assert_eq!(broker.get("dashboards")["items"], json!([]));
}

#[test]
fn a_damaged_file_is_set_aside_and_a_newer_one_is_left_alone() {
    let broker = start("");
    let path = broker.setup.path("data/dashboards.json");
    std::fs::write(&path, r#"{"format": 2}"#).unwrap();
    assert!(broker.call("PUT dashboards/a", r#"{"name": "A"}"#).text().contains("newer"));
    std::fs::write(&path, &STORED[..50]).unwrap();
    broker.call("PUT dashboards/a", r#"{"name": "A"}"#).ok();
    assert_eq!(column(&broker.list("dashboards?"), "id"), ["a"]);
    assert_eq!(std::fs::read_to_string(path.with_extension("json.damaged")).unwrap(), STORED[..50]);
}
