pub mod bundle;
pub mod explain;
pub mod rebind;
pub mod run;
