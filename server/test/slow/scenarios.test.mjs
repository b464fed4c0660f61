/* Those of ../scenarios.test.mjs that wait for a keep-alive. */
import "../scenarios.test.mjs";
