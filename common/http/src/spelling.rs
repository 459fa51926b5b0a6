//! Lets `bidStatus`, `bid_status` and `bid-status` all mean the field `bidstatus`.

use std::fmt;

use gmap_properties::same_name;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

type Fields = &'static [&'static str];

/// Reads a struct from a map whose keys may differ from its fields in case, dashes and underscores.
pub(crate) struct AnySpelling<D>(pub(crate) D);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for AnySpelling<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(Respelled {
            inner: visitor,
            fields,
        })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: Fields,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct tuple tuple_struct map identifier ignored_any
    }
}

/// Wraps a struct's visitor, and then the map that it visits.
struct Respelled<T> {
    inner: T,
    fields: Fields,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Respelled<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Respelled {
            inner: map,
            fields: self.fields,
        })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Respelled<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        let Some(key) = self.inner.next_key::<String>()? else {
            return Ok(None);
        };
        seed.deserialize(field_for(&key, self.fields).into_deserializer())
            .map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.inner.next_value_seed(seed)
    }
}

fn field_for(key: &str, fields: Fields) -> &str {
    // `_id`, `$id` and `@type` are other programs' own marks, and no spellings of ours.
    if fields.contains(&key) || !key.starts_with(char::is_alphabetic) {
        return key;
    }
    fields
        .iter()
        .find(|field| same_name(field, key))
        .unwrap_or(&key)
}
