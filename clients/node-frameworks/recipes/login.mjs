/*
 * Stands in for an application's login in the tests of the recipes: it believes
 * the cookie "user".  The other files here are copied from docs/recipes-node.md.
 */

/** @param {string | null | undefined} cookie */
export const userOf = async (cookie) => cookie?.match(/^user=(\d+)$/)?.[1] ?? null;
