//! The page itself, which needs no token since it holds no data.

use axum::Router;
use axum::http::header;
use axum::routing::get;

pub(crate) fn page_routes() -> Router {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let files = [
        ("", "text/html", include_str!("page/index.html")),
        ("/style.css", "text/css", include_str!("page/style.css")),
        ("/main.js", "text/javascript", include_str!("page/main.js")),
        (
            "/views.js",
            "text/javascript",
            include_str!("page/views.js"),
        ),
        (
            "/charts.js",
            "text/javascript",
            include_str!("page/charts.js"),
        ),
        ("/dom.js", "text/javascript", include_str!("page/dom.js")),
    ];
    let to_the_page = async || axum::response::Redirect::temporary("../monitor");
    let mut router = Router::new().route("/admin/monitor/", get(to_the_page));
    for (path, media_type, text) in files {
        let headers = [
            (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8")),
            (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
            (header::CACHE_CONTROL, "no-cache".to_owned()),
        ];
        let serve = move || std::future::ready((headers.clone(), text));
        router = router.route(&format!("/admin/monitor{path}"), get(serve));
    }
    router
}
