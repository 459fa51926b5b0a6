//! Which cloud platform this is, for `spring.config.activate.on-cloud-platform`.

use crate::Properties;

/// Each platform, with the variables that together give it away.
const SIGNS: &[(&str, &[&str])] = &[
    ("cloud_foundry", &["VCAP_APPLICATION"]),
    ("cloud_foundry", &["VCAP_SERVICES"]),
    ("heroku", &["DYNO"]),
    ("sap", &["HC_LANDSCAPE"]),
    ("nomad", &["NOMAD_ALLOC_ID"]),
    (
        "kubernetes",
        &["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"],
    ),
    (
        "azure_app_service",
        &["WEBSITE_SITE_NAME", "WEBSITE_INSTANCE_ID"],
    ),
];

/// `spring.main.cloud-platform`, else what the environment shows, else `none`.
pub(crate) fn active(properties: &Properties) -> String {
    if let Some(platform) = properties.lookup("spring.main.cloud-platform") {
        return platform.to_owned();
    }
    let environment = &properties.environment;
    for (platform, variables) in SIGNS {
        if variables.iter().all(|name| environment.contains_key(*name)) {
            return (*platform).to_owned();
        }
    }
    match environment.get("AWS_EXECUTION_ENV") {
        Some(value) if value.starts_with("AWS_ECS") => "aws_ecs".to_owned(),
        _ => "none".to_owned(),
    }
}
