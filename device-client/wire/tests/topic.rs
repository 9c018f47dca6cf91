//! The rules for topics and filters, against examples and a slow, plain model.

mod common;

use motemq_wire::topic::{NameError, check_filter, check_topic, matches};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

#[test]
fn examples_of_matching() {
    for (filter, topic, expected) in [
        ("a/b", "a/b", true),
        ("a/b", "a/B", false),
        ("a/b", "a/b/", false),
        ("a/+", "a/", true),
        ("a/+", "a", false),
        ("a/+", "a/b/c", false),
        ("+/+", "/a", true),
        ("a/#", "a", true),
        ("a/#", "a/b/c", true),
        ("a/#", "ab", false),
        ("a/+/#", "a", false),
        ("#", "$sys/a", false),
        ("+/a", "$sys/a", false),
        ("$sys/#", "$sys/a", true),
        ("a/+", "a/$b", true),
    ] {
        assert_eq!(matches(filter, topic), expected, "{filter} on {topic}");
    }
}

#[test]
fn each_mistake_is_named() {
    assert_eq!(check_topic(""), Err(NameError::Empty));
    assert_eq!(check_topic("a\0"), Err(NameError::Nul));
    assert_eq!(check_topic("a/+"), Err(NameError::WildcardInTopic));
    assert_eq!(check_filter(""), Err(NameError::Empty));
    assert_eq!(check_filter("a/b#"), Err(NameError::WildcardInLevel));
    assert_eq!(check_filter("#/"), Err(NameError::HashNotLast));
}

fn model_matches(filter: &[&str], topic: &[&str]) -> bool {
    match (filter, topic) {
        ([], []) | (["#"], _) => true,
        ([wanted, filter @ ..], [level, topic @ ..]) => {
            (*wanted == "+" || wanted == level) && model_matches(filter, topic)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn matching_agrees_with_the_model(
        mut filter in vec(select(&["a", "é", "", "$", "+", "+"]), 0..4),
        hash: bool,
        topics in vec(vec(select(&["a", "é", "", "$"]), 1..5), 32),
    ) {
        if hash || filter.is_empty() {
            filter.push("#");
        }
        for topic in topics {
            let hidden = topic[0] == "$" && ["+", "#"].contains(&filter[0]);
            let expected = !hidden && model_matches(&filter, &topic);
            assert_eq!(matches(&filter.join("/"), &topic.join("/")), expected, "{topic:?}");
        }
    }

    #[test]
    fn checks_agree_with_the_model(
        characters in vec(select(&['a', 'é', '/', '/', '/', '+', '#', '\0']), 0..6),
    ) {
        let name = String::from_iter(characters);
        let text = !name.is_empty() && !name.contains('\0');
        let plain = |part: &str| !part.contains(['+', '#']);
        assert_eq!(check_topic(&name).is_ok(), text && plain(&name));

        let before_hash = if name == "#" { "" } else { name.strip_suffix("/#").unwrap_or(&name) };
        let levels = before_hash.split('/').all(|level| level == "+" || plain(level));
        assert_eq!(check_filter(&name).is_ok(), text && levels);
        assert!(check_topic(&name).is_err() || matches(&name, &name));
    }
}
