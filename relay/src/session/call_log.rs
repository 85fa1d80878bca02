//! What is recorded of each call of a tool.

use std::time::Instant;

use super::Session;
use crate::host::{CallOutcome, CallRecord, Host};
use crate::note::Met;
use crate::rpc::{CALL, Request};

/// Of one call.
const MAX_CONTACTS: usize = 64;
const MAX_LOGGED_ANSWER: usize = 256 << 10;

/// A request that is with the server.
pub(super) struct Call {
    pub request: Request,
    /// What the server has been refused meanwhile. With several calls at once, each gets all of it.
    pub met: Vec<Met>,
    /// Whether its answer belongs in the manifest.
    pub is_recorded: bool,
    began: Instant,
    /// For a call of a tool, until it has been logged.
    record: Option<CallRecord>,
}

impl Call {
    pub fn add_contacts(&mut self, contacts: &[(String, bool)]) {
        let Some(record) = &mut self.record else { return };
        for contact in contacts {
            if record.contacts.len() < MAX_CONTACTS && !record.contacts.contains(contact) {
                record.contacts.push(contact.clone());
            }
        }
    }

    /// `answer` is empty if it was too large to hold.
    pub fn set_answer(&mut self, answer: &[u8], size: usize, has_failed: bool) {
        let Some(record) = &mut self.record else { return };
        (record.outcome, record.answer_bytes) = (if has_failed { CallOutcome::Error } else { CallOutcome::Ok }, size);
        if let Some((_, kept)) = record.content.as_mut().filter(|_| size <= MAX_LOGGED_ANSWER) {
            *kept = answer.into();
        }
    }

    pub fn set_outcome(&mut self, outcome: CallOutcome) {
        if let Some(record) = &mut self.record {
            record.outcome = outcome;
        }
    }
}

impl<H: Host> Session<H> {
    pub(super) fn new_call(&mut self, request: Request) -> Call {
        let mut record = None;
        if request.method == CALL {
            // What came before is not this call's.
            self.share_contacts();
            record = Some(CallRecord {
                tool: request.name.clone(),
                outcome: CallOutcome::Unanswered,
                duration: Default::default(),
                request_bytes: request.size,
                answer_bytes: 0,
                contacts: Vec::new(),
                content: self.terms.tools.logs_content.then(|| (request.line().into(), Vec::new())),
            });
        }
        Call { request, met: Vec::new(), is_recorded: false, began: self.now, record }
    }

    /// The gate cannot tell which call a connection is for, so each that runs gets all.
    fn share_contacts(&mut self) -> Vec<(String, bool)> {
        let contacts = self.host.take_contacts();
        if !contacts.is_empty() {
            self.calls.values_mut().for_each(|call| call.add_contacts(&contacts));
        }
        contacts
    }

    /// `call` is no longer among those with the server. It is logged only once.
    pub(super) fn log_call(&mut self, call: &mut Call) {
        if call.record.is_some() {
            call.add_contacts(&self.share_contacts());
        }
        if let Some(record) = call.record.take() {
            self.host.log_call(CallRecord { duration: self.now - call.began, ..record });
        }
    }

    /// For a request that no server has had.
    pub(super) fn log_unsent(&mut self, request: Request, outcome: CallOutcome) {
        let mut call = self.new_call(request);
        call.set_outcome(outcome);
        self.log_call(&mut call);
    }
}
