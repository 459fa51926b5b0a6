//! Where configuration comes from, and which source wins.
#![cfg(test)]

use gmap_properties::{Binder, Loader, relocatable};
use tempfile::TempDir;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

fn file(folder: &TempDir, name: &str) -> Loader {
    Loader::new().file(folder.path().join(name))
}

/// The values of the keys, with `|` between them and `-` for one that is not set.
fn values(loader: &Loader, keys: &str) -> String {
    let properties = loader.load().unwrap();
    let binder = Binder::new(&properties);
    let value = |key| binder.section("").get(key, "-".to_owned()).unwrap();
    keys.split(' ').map(value).collect::<Vec<_>>().join("|")
}

fn warnings(loader: &Loader) -> Vec<String> {
    let warnings = Binder::new(&loader.load().unwrap()).warnings();
    warnings
        .into_iter()
        .map(|warning| warning.message)
        .collect()
}

#[test]
fn a_properties_file_has_javas_syntax_and_springs_documents() {
    let text = "\u{feff}a=1\r\n# in C:\\users\r\nb : two \\\r\n   lines\r\nc  \\u00e9\\uD83D\\uDE00\r\n\
                d[0]=x\r\ne[]=p,q\r\n#---\r\nspring.config.activate.on-profile=p\r\na=2\r\n";
    let folder = folder(&[("my.PROPERTIES", text)]);
    let loader = file(&folder, "my.PROPERTIES");
    assert_eq!(values(&loader, "a b c d[0] e"), "1|two lines|é😀|x|p,q");
    assert_eq!(values(&loader.profile("p"), "a"), "2");
}

#[test]
fn properties_win_over_the_yaml_beside_them_and_profile_files_over_both() {
    let folder = folder(&[
        ("application.yml", "{a: yml, b: yml, c: yml, d: yml}"),
        ("application.properties", "b=properties\nc=properties"),
        ("application-p.yml", "{c: p.yml, d: p.yml}"),
        ("application-p.properties", "d=p.properties"),
    ]);
    for name in ["application.yml", "application.properties", ""] {
        let loader = file(&folder, name).profile("p");
        assert_eq!(
            values(&loader, "a b c d"),
            "yml|properties|p.yml|p.properties"
        );
    }
}

#[test]
fn an_import_wins_over_its_document_and_loses_to_the_next() {
    let main = "spring.config.import: ['classpath:sub/one.yml', 'optional:absent.yml', '${X:env[.properties]}']
a: main\nb: main\nc: main\n---\nc: later";
    let folder = folder(&[
        ("application.yml", main),
        (
            "sub/one.yml",
            "{a: one, b: one, c: one, spring.config.import: two.yml}",
        ),
        (
            "sub/two.yml",
            "{d: two, spring.config.import: one.yml, spring.profiles.active: p}",
        ),
        ("sub/two-p.yml", "e: two-p"),
        ("env", "b=env"),
    ]);
    let loader = file(&folder, "application.yml");
    assert_eq!(values(&loader, "a b c d e"), "one|env|later|two|two-p");
    assert_eq!(warnings(&loader), [""; 0]);
}

#[test]
fn a_source_that_cannot_be_read_is_named_without_its_login() {
    let said = |text| warnings(&Loader::new().yaml("app.yml", text)).concat();
    let server = said("spring.config.import: optional:configserver:https://me:hush@config:8888");
    assert!(server.contains("`configserver:config:8888`"), "{server}");
    assert!(said("spring.cloud.config.uri: http://config").contains("configserver:"));
    assert!(said("spring.config.import: classpath:absent.yml").contains("absent.yml"));
    assert_eq!(said("spring.config.import: ''"), "");
}

#[test]
fn the_location_variables_take_springs_forms() {
    let folder = folder(&[
        ("one/shop.yml", "{a: one, b: one}"),
        ("one/shop-p.yml", "b: one-p"),
        ("many/x/shop.properties", "b=x\nc=x"),
        ("tree/my/key", "from a file\n"),
    ]);
    let at = folder.path().display();
    let with = |locations: String| {
        relocatable(Loader::new().yaml("built-in", "{a: built-in, z: built-in}"))
            .profile("p")
            .variable("SPRING_CONFIG_NAME", "shop")
            .variable("SPRING_CONFIG_LOCATION", &locations)
    };
    let listed = with(format!("file:{at}/one/, optional:/absent/,{at}/many/*/"));
    assert_eq!(values(&listed, "a b c z"), "one|x|x|-");
    let grouped = with(format!("classpath:/,{at}/one/;{at}/many/x/"));
    assert_eq!(values(&grouped, "a b z"), "one|one-p|built-in");
    let tree = format!("configtree:{at}/tree/");
    let added = with(String::new()).variable("SPRING_CONFIG_ADDITIONAL_LOCATION", &tree);
    assert_eq!(values(&added, "a my.key"), "built-in|from a file");
    let error = with("/absent.yml".to_owned())
        .load()
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("SPRING_CONFIG_LOCATION: `/absent.yml`"),
        "{error}"
    );
}

#[test]
fn inline_json_wins_over_variables_unless_it_is_null() {
    let loader = Loader::new()
        .yaml("app.yml", "x: {a: file, b: file}")
        .variable("X_A", "variable")
        .variable("SPRING_APPLICATION_JSON", r#"{"x":{"a":"json","b":null}}"#);
    assert_eq!(values(&loader, "x.a x.b"), "json|file");
}

#[test]
fn a_document_for_a_cloud_platform_applies_there() {
    let text = "a: here\n---\nspring.config.activate.on-cloud-platform: kubernetes\na: there";
    let loader = Loader::new().yaml("app.yml", text);
    assert_eq!(values(&loader, "a"), "here");
    let told = loader
        .clone()
        .variable("SPRING_MAIN_CLOUD_PLATFORM", "KUBERNETES");
    assert_eq!(values(&told, "a"), "there");
    let in_a_pod = loader
        .variable("KUBERNETES_SERVICE_HOST", "10.0.0.1")
        .variable("KUBERNETES_SERVICE_PORT", "443");
    assert_eq!(values(&in_a_pod, "a"), "there");
}

#[test]
fn random_numbers_stay_in_their_range() {
    let loader = Loader::new().yaml("app.yml", "a: ${random.int(5,7)}\nb: ${random.long[1]}");
    let seen: std::collections::BTreeSet<_> = (0..64).map(|_| values(&loader, "a b")).collect();
    assert_eq!(Vec::from_iter(seen), ["5|0", "6|0"]);
}

#[test]
fn a_config_map_is_read_among_other_objects_with_its_own_lines() {
    let manifest = "apiVersion: apps/v1
kind: Deployment
spec.template.spec.containers:
  - env: [{name: RESILIENCE4J_C, value: variable}]
---
apiVersion: v1
kind: ConfigMap
data:
  application-p.properties: b=profile
  nginx.yml: '{{ not yaml'
  application.yml: |
    a: file
    b: file
    resilience4j.c: file
";
    let loader = Loader::new().yaml("k8s.yml", manifest).profile("p");
    assert_eq!(
        values(&loader, "a b resilience4j.c kind"),
        "file|profile|variable|-"
    );
    let place = Binder::new(&loader.load().unwrap())
        .section("")
        .error("a", "")
        .place;
    assert_eq!(place, "k8s.yml:12: a");
}
