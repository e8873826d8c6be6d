//! Transactions on an account's behalf. Writes that wait together share one commit, and so one flush.

use rusqlite::{Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::{Database, Fault, Owned, Store};

/// Does its work, and returns what is to be told whether the commit held.
pub(super) type Write = Box<dyn FnOnce(&mut Transaction<'_>) -> Box<dyn FnOnce(bool)> + Send>;

impl Store {
    pub(crate) async fn read_as<T, E>(
        &self,
        account: &str,
        work: impl FnOnce(&Owned<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Fault> + Send + 'static,
    {
        let (account, clock) = (account.to_owned(), self.clock);
        let read = move |database: &mut Database| {
            let snapshot = database.connection.transaction().map_err(Fault::from)?;
            work(&Owned { connection: &snapshot, account: &account, clock })
        };
        self.with(move |database| Ok(read(database))).await.map_err(Fault::from)?
    }

    /// An error from `work` undoes all of it, and nothing of any other.
    pub(crate) async fn write_as<T, E>(
        &self,
        account: &str,
        work: impl FnOnce(&Owned<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Fault> + Send + 'static,
    {
        let (account, clock, (tell, told)) = (account.to_owned(), self.clock, oneshot::channel());
        let apply = move |transaction: &mut Transaction<'_>| {
            let savepoint = transaction.savepoint().map_err(Fault::from)?;
            let value = work(&Owned { connection: &savepoint, account: &account, clock })?;
            Ok(savepoint.commit().map(|()| value).map_err(Fault::from)?)
        };
        self.enqueue(Box::new(move |transaction| {
            let done = apply(transaction);
            Box::new(move |is_committed| drop(tell.send(if is_committed { done } else { Err(Fault.into()) })))
        }));
        told.await.map_err(|_| Fault)?
    }

    /// Each entry is a login that holds a connection, or a request or a run that holds one of its account's
    /// slots, which bounds the queue.
    fn enqueue(&self, write: Write) {
        let mut queued = self.queued.lock();
        queued.push(write);
        if queued.len() == 1 {
            let (store, queue) = (self.clone(), self.queued.clone());
            let flush = move |database: &mut Database| {
                let writes = std::mem::take(&mut *queue.lock());
                Ok(commit(database, writes))
            };
            tokio::spawn(async move { store.with(flush).await });
        }
    }
}

fn commit(database: &mut Database, writes: Vec<Write>) -> Result<(), Fault> {
    let mut transaction = database.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // On a full disk SQLite ends the transaction by itself, and what followed would then stand alone.
    let tell: Vec<_> = writes
        .into_iter()
        .map_while(|write| (!transaction.is_autocommit()).then(|| write(&mut transaction)))
        .collect();
    let committed = transaction.commit();
    tell.into_iter().for_each(|tell| tell(committed.is_ok()));
    Ok(committed?)
}
