//! Types for request fields that cannot hold an invalid value.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::openapi::schema::{ObjectBuilder, Schema, Type};
use utoipa::openapi::{KnownFormat, RefOr, SchemaFormat};
use utoipa::{PartialSchema, ToSchema};

use crate::spelling::AnySpelling;

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident, $least:literal..=$most:literal, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                storable(&text, $most)?;
                $check(&text)?;
                Ok(Self(text))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new()
                    .schema_type(Type::String)
                    .min_length(Some($least))
                    .max_length(Some($most))
                    .into()
            }
        }

        impl ToSchema for $name {}
    };
}

text_type!(
    /// An identifier in any script, such as a `tenantId`. It can be one step of a URL's path.
    Key, 1..=100, is_key
);
text_type!(
    /// Required short text: not blank.
    Name, 1..=255, is_not_blank
);
text_type!(
    /// Optional short text, which may be empty.
    ShortText, 0..=255, is_anything
);
text_type!(
    /// Optional long text, which may be empty.
    LongText, 0..=10_000, is_anything
);

fn storable(text: &str, most: usize) -> Result<(), String> {
    if text.contains('\0') {
        return Err("must not contain the NUL character".to_owned());
    }
    if text.chars().nth(most).is_some() {
        return Err(format!("must be at most {most} characters"));
    }
    Ok(())
}

fn is_anything(_: &str) -> Result<(), &'static str> {
    Ok(())
}

fn is_not_blank(text: &str) -> Result<(), &'static str> {
    if text.trim().is_empty() {
        Err("must not be blank")
    } else {
        Ok(())
    }
}

fn is_key(text: &str) -> Result<(), &'static str> {
    is_not_blank(text)?;
    match text {
        "." | ".." => Err("must not be `.` or `..`"),
        _ if text != text.trim() => Err("must not begin or end with a space"),
        _ if text.contains(char::is_control) => Err("must not contain control characters"),
        _ => Ok(()),
    }
}

/// A row's `id` or `version`, as a client sends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
pub struct Id(pub i64);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected =
            || serde::de::Error::custom(format!("must be a whole number from 0 to {}", i64::MAX));
        i64::deserialize(deserializer)
            .ok()
            .filter(|id| *id >= 0)
            .map(Self)
            .ok_or_else(expected)
    }
}

impl PartialSchema for Id {
    fn schema() -> RefOr<Schema> {
        let int64 = Some(SchemaFormat::KnownFormat(KnownFormat::Int64));
        ObjectBuilder::new()
            .schema_type(Type::Integer)
            .format(int64)
            .minimum(Some(0))
            .into()
    }
}

impl ToSchema for Id {
    fn name() -> Cow<'static, str> {
        "Id".into()
    }
}

/// For a field of an update, with `#[serde(default, deserialize_with = "named")]`: `None` if the
/// update does not name it. For an optional field, `Some(None)` is an explicit `null`.
pub fn named<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// For a field that must be a JSON object: serde alone would also fill a struct from an array.
/// Its keys may differ from the fields in case, dashes and underscores.
pub fn object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct OnlyObjects<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyObjects<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::deserialize(AnySpelling(MapAccessDeserializer::new(map)))
        }
    }

    deserializer.deserialize_map(OnlyObjects(PhantomData))
}

/// Like [`object`], for a field that may be missing or `null`. It needs `#[serde(default)]`.
pub fn optional_object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent, bound = "T: Deserialize<'de>")]
    struct Object<T>(#[serde(deserialize_with = "object")] T);

    Ok(Option::deserialize(deserializer)?.map(|Object(value)| value))
}
