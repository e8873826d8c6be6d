//! Collects the properties and the keys of an action.

use serde_json::{Map, Value, json};

use crate::names::of_property;
use crate::schema::{Converter, Stop};

/// An action that is being built.
pub(crate) struct Draft<'d> {
    pub(crate) schemas: Converter<'d>,
    /// How many levels below each property are described.
    pub(crate) levels: usize,
    pub(crate) path: String,
    /// The action's keys, apart from its path and its input.
    pub(crate) keys: Value,
    pub(crate) ignored: Vec<String>,
    pub(crate) properties: Map<String, Value>,
    pub(crate) required: Vec<String>,
}

impl Draft<'_> {
    /// Adds a property for the parameter or the field `name`, and returns the property's name.
    pub(crate) fn add_property(
        &mut self,
        name: &str,
        place: &str,
        schema: Map<String, Value>,
        is_required: bool,
    ) -> String {
        let property = of_property(name, place, |taken| self.properties.contains_key(taken));
        self.required.extend(is_required.then(|| property.clone()));
        self.properties.insert(property.clone(), schema.into());
        property
    }

    /// Adds a property that is sent as `name`, in the query or the body.
    pub(crate) fn add_field(
        &mut self,
        name: &str,
        place: &str,
        schema: Map<String, Value>,
        is_required: bool,
    ) -> String {
        let property = self.add_property(name, place, schema, is_required);
        if property != name {
            self.keys["rename"][&property] = name.into();
        }
        if place == "query" {
            self.push("query", &property);
        }
        property
    }

    /// Appends to one of the action's lists.
    pub(crate) fn push(&mut self, key: &str, property: &str) {
        match self.keys[key].as_array_mut() {
            Some(list) => list.push(property.into()),
            None => self.keys[key] = json!([property]),
        }
    }

    /// Leaves out something that an action cannot send. That is possible only if the API does not require it.
    pub(crate) fn ignore(&mut self, what: String, is_required: bool) -> Result<(), Stop> {
        if is_required {
            return Err(format!("it requires {what}").into());
        }
        self.ignored.push(format!("it does not take {what}"));
        Ok(())
    }
}
