mod calls;
mod guard;
mod server;
