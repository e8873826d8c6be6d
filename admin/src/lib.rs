//! What an admin can do, and the admin page.
