//! Spring's `${random.…}` placeholders.

use uuid::Uuid;

/// A fresh value for a name such as `random.uuid`, `random.int(10)` or `random.long[5,9]`.
pub(crate) fn value(name: &str) -> Option<String> {
    let kind = name.strip_prefix("random.")?;
    let number = match kind {
        "uuid" => return Some(Uuid::new_v4().to_string()),
        "value" => return Some(Uuid::new_v4().simple().to_string()),
        "int" => between(i32::MIN.into(), i32::MAX.into()),
        "long" => between(i64::MIN, i64::MAX),
        _ => in_range(kind.strip_prefix("int").or(kind.strip_prefix("long"))?),
    };
    Some(number?.to_string())
}

/// `(END)` or `(START,END)`, between any two characters.
fn in_range(range: &str) -> Option<i128> {
    let inside = range.get(1..range.len().checked_sub(1)?)?;
    let (start, end) = inside.split_once(',').unwrap_or(("0", inside));
    between(start.trim().parse().ok()?, end.trim().parse().ok()?)
}

fn between(start: i64, end: i64) -> Option<i128> {
    let width = u128::try_from(i128::from(end) - i128::from(start)).ok()?;
    let offset = Uuid::new_v4().as_u128().checked_rem(width)?;
    Some(i128::from(start) + i128::try_from(offset).ok()?)
}
