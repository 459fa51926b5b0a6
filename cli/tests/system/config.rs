use serde_json::{Value, json};

use crate::gmap::{finish, folder_with, gmap};

const FILE: &str = "
spring.datasource.password: hunter2
gmap.admin.token: hunter2
resilience4j:
  circuitbreaker:
    configs.default: { slidingWindowSize: 10, minimumNumberOfCalls: 5, wait-duration-in-open-state: PT5S }
    instances.prices.baseConfig: default
---
spring.config.activate.on-profile: typo
resilience4j.circuitbreaker.instances.prices.slidingWindowSise: 20
";

#[tokio::test]
async fn config_reports_settings_sources_and_warnings() {
    let folder = folder_with(&[
        ("my.yml", FILE),
        (
            "bad.yml",
            "resilience4j.circuitbreaker.instances.a.failureRateThreshold: 150",
        ),
    ]);
    let run = async |arguments: &[&str]| {
        let variable = (
            "RESILIENCE4J_CIRCUITBREAKER_INSTANCES_PRICES_FAILURERATETHRESHOLD",
            "25",
        );
        finish(gmap(folder.path(), &[&["config"], arguments].concat()).envs([variable])).await
    };
    let (status, text, _) = run(&["my.yml", "--strict"]).await;
    assert!(
        status == 0
            && text.contains("base config default, file my.yml:6")
            && text.contains("environment RESILIENCE4J_"),
        "{text}"
    );
    assert!(!text.contains("hunter2"));

    let (status, text, _) = run(&[
        "my.yml",
        "--strict",
        "--json",
        "--profile=typo",
        "--instance=stock",
    ])
    .await;
    let report: Value = serde_json::from_str(&text).unwrap();
    let (prices, stock) = (
        &report["circuitbreaker"]["prices"],
        &report["circuitbreaker"]["stock"],
    );
    assert_eq!(
        json!([
            status,
            prices["waitDurationInOpenState"],
            prices["failureRateThreshold"],
            stock["slidingWindowSize"]
        ]),
        json!([1, 5000, 25, 10])
    );
    assert_eq!(
        report["warnings"][0]["key"],
        "resilience4j.circuitbreaker.instances.prices.slidingWindowSise"
    );

    let (status, _, error) = run(&["bad.yml"]).await;
    assert!(
        status == 2
            && error.contains("bad.yml:1")
            && error.contains("failureRateThreshold")
            && error.contains("100"),
        "{error}"
    );
}
