//! Text inside a URL's path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Percent-encodes `text`, so that `a/b` cannot reach another route.
pub(crate) fn path_step(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
