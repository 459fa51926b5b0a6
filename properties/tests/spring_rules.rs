#![cfg(test)]

use std::time::Duration;

use gmap_properties::{Binder, Loader, Property};

fn yaml(text: &str) -> Loader {
    Loader::new().yaml("app.yml", text)
}

fn value(loader: &Loader, key: &str) -> Option<String> {
    Binder::new(&loader.load().unwrap())
        .section("")
        .optional(key)
        .unwrap()
}

fn list(loader: &Loader, key: &str) -> Vec<String> {
    Binder::new(&loader.load().unwrap())
        .section("")
        .list(key, Vec::new())
        .unwrap()
}

fn refusal(text: &str) -> String {
    yaml(text).load().unwrap_err().to_string()
}

#[test]
fn every_spelling_of_a_key_reads_the_same() {
    for text in [
        "a: {maxWait: 5}",
        "a.max-wait: 5",
        "a:\n  max_wait: '5'",
        "\u{feff}a:\r\n  MAX-WAIT: 5\r\n",
    ] {
        assert_eq!(
            value(&yaml(text), "a.maxWait").as_deref(),
            Some("5"),
            "{text:?}"
        );
    }
}

#[test]
fn scalars_stay_text() {
    let loader = yaml("a: 007\nb: 1.10\nc: @project.version@\nd: me@example.com");
    let values = ["a", "b", "c", "d"].map(|key| value(&loader, key).unwrap());
    assert_eq!(
        values,
        ["007", "1.10", "@project.version@", "me@example.com"]
    );
}

#[test]
fn durations_take_springs_forms() {
    for text in [
        "10s", "10S", "10000", "10_000", "10000ms", "PT10S", "pt10s", "PT10.0S",
    ] {
        assert_eq!(Duration::parse(text), Ok(Duration::from_secs(10)), "{text}");
    }
    assert_eq!(Duration::parse("P1DT1M"), Ok(Duration::from_secs(86_460)));
    for text in [
        "1.5s",
        "-1s",
        "10 s",
        "10sec",
        "PT",
        "P1M",
        "PT10Sx",
        "99999999999d",
        "s",
        "٣s",
    ] {
        assert!(Duration::parse(text).is_err(), "{text}");
    }
}

#[test]
fn lists_take_three_forms_and_replace_each_other() {
    for text in [
        "a: [x, y]",
        "a: x, y",
        "a:\n- x\n- y",
        "a[0]: x\na[1]: y",
        "a: [p, q, r]\n---\na: [x, y]",
    ] {
        assert_eq!(list(&yaml(text), "a"), ["x", "y"], "{text:?}");
    }
    assert_eq!(list(&yaml("a: [x, y]").variable("A_0", "z"), "a"), ["z"]);
    assert!(list(&yaml("a: [x]\n---\na: []"), "a").is_empty());
}

#[test]
fn merge_keys_give_way_to_own_keys() {
    let loader = yaml("base: &base {x: 1, y: 2}\nown:\n  x: 3\n  <<: *base");
    assert_eq!(
        [
            value(&loader, "own.x").unwrap(),
            value(&loader, "own.y").unwrap()
        ],
        ["3", "2"]
    );
}

#[test]
fn variables_override_files_with_or_without_word_breaks() {
    for name in ["APP_MYNAME_MAXWAIT", "APP_MY_NAME_MAX_WAIT"] {
        let properties = yaml("app.my-name.maxWait: 1")
            .variable(name, "2")
            .load()
            .unwrap();
        let binder = Binder::new(&properties);
        let children = binder.section("app").children();
        assert_eq!(
            children
                .iter()
                .map(|(name, _)| name.as_str())
                .collect::<Vec<_>>(),
            ["my-name"]
        );
        assert_eq!(children[0].1.get("maxWait", 0_u32), Ok(2));
    }
}

#[test]
fn placeholders_resolve_only_when_read() {
    let loader = yaml("a: ${X:${b}}-${Y:http://h:1}\nb: two\nc: ${UNSET}\nd: ${d}");
    assert_eq!(value(&loader, "a").unwrap(), "two-http://h:1");
    assert_eq!(
        value(&loader.clone().variable("X", "one"), "a").unwrap(),
        "one-http://h:1"
    );
    let properties = loader.load().unwrap();
    let error = |key| {
        Binder::new(&properties)
            .section("")
            .optional::<String>(key)
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error("c"),
        "app.yml:3: c: ${UNSET} is not set and has no default"
    );
    assert!(error("d").contains("circular"));
}

#[test]
fn profiles_select_documents() {
    let text = "a: base\nspring.profiles.group.all: [old]\n---\nspring.profiles: old\na: old\n---\n\
                spring.config.activate.on-profile: new & !(old | x)\na: new";
    for (profile, expected) in [
        ("", "base"),
        ("old", "old"),
        ("new", "new"),
        ("new,old", "old"),
        ("all", "old"),
    ] {
        assert_eq!(
            value(&yaml(text).profile(profile), "a").unwrap(),
            expected,
            "{profile}"
        );
    }
    assert_eq!(
        value(&yaml(text).variable("SPRING_PROFILES_ACTIVE", "new"), "a").unwrap(),
        "new"
    );
    assert_eq!(
        Binder::new(&yaml(text).profile("nwe,all").load().unwrap())
            .warnings()
            .len(),
        1
    );
}

#[test]
fn a_profiles_file_is_read_even_in_utf16() {
    let folder = tempfile::tempdir().unwrap();
    let base = folder.path().join("application.yml");
    std::fs::write(&base, "spring.profiles.active: dev\na: base").unwrap();
    let utf16: Vec<u8> = "\u{feff}a: dev"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    std::fs::write(folder.path().join("application-dev.yaml"), utf16).unwrap();
    assert_eq!(value(&Loader::new().file(base), "a").unwrap(), "dev");
}

#[test]
fn files_past_a_bound_are_refused() {
    assert!(refusal(&format!("a: {}", "x".repeat(1 << 20))).contains("larger than 1 MiB"));
    assert!(refusal(&format!("a: {}{}", "[".repeat(100), "]".repeat(100))).contains("64 levels"));
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    assert!(
        refusal(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases expanded")
    );
}

#[test]
fn ambiguous_files_name_the_line() {
    assert_eq!(
        refusal("a: 1\nb: 2\na: 3"),
        "app.yml:3: the key `a` appears twice in one map"
    );
    assert!(refusal("a:\n\tb: 1").starts_with("app.yml:2: not valid YAML"));
    assert!(refusal("a.b=1").contains(".properties"));
}

#[test]
fn an_unread_key_is_named_with_the_one_that_works() {
    let properties = yaml("app: {maxWiat: 5, tokne: hush, token: hush}")
        .load()
        .unwrap();
    let binder = Binder::new(&properties);
    binder.section("app").get("maxWait", 7_u32).unwrap();
    binder.section("app").secret("token").unwrap();
    binder.warn_of_unread("app");
    let warnings = binder.warnings();
    assert_eq!(warnings[0].key, "app.maxWiat");
    assert!(
        warnings[0]
            .message
            .ends_with("Write `app.maxWait`; its value in effect is `7`.")
    );
    assert!(!warnings[1].message.contains("hush"));
}

#[test]
fn an_import_is_not_dropped_silently() {
    let properties = yaml("spring.config.import: other.yml").load().unwrap();
    assert_eq!(
        Binder::new(&properties).warnings()[0].key,
        "spring.config.import"
    );
}

#[test]
fn flattened_properties_mean_the_same_without_their_profile_and_environment() {
    let text = "a: {list: [x, y, z], '[b.C]': \"é \\\"${V}\\\"\", kept: '${UNSET}'}\n---\nspring.profiles: p\na.list: [w]";
    let flat = yaml(&gmap_properties::flatten(
        &yaml(text).profile("p").variable("V", "v").load().unwrap(),
    ));
    assert_eq!(list(&flat, "a.list"), ["w"]);
    assert_eq!(value(&flat, "a[b.C]").unwrap(), "é \"v\"");
    assert_eq!(
        value(&flat.variable("UNSET", "later"), "a.kept").unwrap(),
        "later"
    );
}
