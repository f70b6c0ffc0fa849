//! What every exit handler has to mind.

use tracing::Dispatch;

/// Runs the body of an exit handler, and drops what it logs. The thread's locals are gone by then,
/// so a subscriber that has some would panic, and abort a rank that has finished.
pub fn at_exit(handler: impl FnOnce()) {
    tracing::dispatcher::with_default(&Dispatch::none(), handler);
}

#[cfg(test)]
mod tests {
    use tracing::{Event, Metadata, Subscriber, span};

    use super::*;

    /// As a subscriber is once the thread's locals are gone.
    struct Panicking;

    impl Subscriber for Panicking {
        fn event(&self, _: &Event<'_>) {
            panic!("an event was logged");
        }

        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }

        fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
            span::Id::from_u64(1)
        }

        fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
        fn enter(&self, _: &span::Id) {}
        fn exit(&self, _: &span::Id) {}
    }

    #[test]
    fn what_an_exit_handler_logs_reaches_no_subscriber() {
        let log = || tracing::warn!("a last word");
        tracing::subscriber::with_default(Panicking, || {
            // In this order: a call site that first meets no subscriber stays silent for good.
            assert!(std::panic::catch_unwind(log).is_err());
            at_exit(log);
        });
    }
}
