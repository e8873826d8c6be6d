//! The admin's files: schemas, loading and templates.
