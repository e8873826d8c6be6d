//! Changes some fields of a secret, based on the secret's current value.

use std::sync::Arc;

use crate::{Secret, StoreError};

/// The current value at a path, which may be missing.
pub struct Document(pub(crate) Option<Secret>);

impl Document {
    /// Returns one field, unless the field is missing or empty.
    pub fn field(&self, name: &str) -> Option<Secret> {
        self.0.as_ref()?.select(Some(name)).ok()
    }
}

type Decide = dyn Fn(&Document) -> Vec<(String, Secret)> + Send + Sync;

/// A function that decides which fields to set. It is called again if another writer changed the secret
/// first.
#[derive(Clone)]
pub struct Edit {
    decide: Arc<Decide>,
    pub(crate) needs_check_and_set: bool,
}

impl Edit {
    /// Sets these fields in one write.
    pub fn set(fields: Vec<(String, Secret)>) -> Self {
        let copies =
            move |_: &Document| fields.iter().map(|(name, value)| (name.clone(), value.copy())).collect();
        Self { decide: Arc::new(copies), needs_check_and_set: false }
    }

    /// Sets the fields that `decide` returns, with no other write between the read and the write. A store
    /// that cannot guarantee this refuses the edit.
    pub fn exclusive(decide: impl Fn(&Document) -> Vec<(String, Secret)> + Send + Sync + 'static) -> Self {
        Self { decide: Arc::new(decide), needs_check_and_set: true }
    }

    /// Changes `document`, and returns its new content if there is something to write.
    pub(crate) fn apply<'a>(&self, document: &'a mut Document) -> Result<Option<&'a Secret>, StoreError> {
        let fields = (self.decide)(document);
        for (name, value) in &fields {
            document.0 = Some(Secret::with_field(document.0.as_ref(), name, value)?);
        }
        Ok(document.0.as_ref().filter(|_| !fields.is_empty()))
    }

    pub(crate) fn refuse_if_exclusive(&self) -> Result<(), StoreError> {
        let why = "this store has no check-and-set, so two replicas could both use the same rotating token; keep the token in Vault's KV version 2 or a file store";
        if self.needs_check_and_set { Err(crate::Cause::Invalid.because(why)) } else { Ok(()) }
    }
}
