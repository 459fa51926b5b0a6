//! `/admin/monitor`. The page asks for its data once a second, so that it holds no connection
//! that could delay shutdown, and can send the token in a header.

mod data;
mod demo;
mod feed;
mod files;
mod tables;
mod timeline;

pub(crate) use data::{Monitor, when_ready};
pub use demo::Demo;
pub(crate) use demo::Sender;
pub(crate) use feed::Feed;
pub(crate) use files::page_routes;
pub(crate) use timeline::Timeline;
pub use timeline::{Chart, Series};
