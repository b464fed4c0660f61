/*
 * A headless browser for the tests: the one that $TEST_BROWSER names, "chromium"
 * or "firefox".  Neither can look up any host.
 */
import { execFileSync } from "node:child_process";
import puppeteer from "puppeteer-core";
import { eventually } from "./demo.mjs";

export const DESKTOP = { width: 1120, height: 760 };
export const PHONE = { width: 360, height: 640 };
export const PHONE_SIDEWAYS = { width: 640, height: 360 };

const BROWSERS = {
  chromium: {
    program: process.env.CHROMIUM ?? "chromium",
    browser: "chrome",
    args: [
      "--disable-gpu",
      "--disable-component-update",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      // Chromium's sandbox does not start as root.
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  },
  firefox: {
    program: process.env.FIREFOX ?? "firefox-esr",
    browser: "firefox",
    extraPrefsFirefox: { "network.dns.disabled": true, "network.proxy.type": 0 },
  },
};

export function launch(name = process.env.TEST_BROWSER ?? "chromium", more = {}) {
  const { program, ...options } = { ...BROWSERS[name], ...more };
  const executablePath = `${execFileSync("which", [program])}`.trim();
  return puppeteer.launch({ ...options, executablePath, defaultViewport: DESKTOP });
}

export const textOf = (page, selector) => page.$eval(selector, (node) => node.textContent);

/** The place of an element in the window. */
export const boxOf = (page, selector) =>
  page.$eval(selector, (node) => node.getBoundingClientRect().toJSON());

/** Wait until a visible element has this text in it. */
export function shows(page, selector, text) {
  const has = (nodes, text) =>
    nodes.some((node) => node.checkVisibility() && node.textContent.includes(text));
  return eventually(() => page.$$eval(selector, has, text), `${selector} shows "${text}"`);
}

/** Click the button or link with this text, with the mouse. */
export async function press(page, text, options) {
  await page.bringToFront();
  await shows(page, "button, a", text);
  await page.click(`xpath///*[self::button or self::a][contains(., "${text}")]`, options);
}

/** Put text into a field as pasting does, in place of what is there. */
export async function paste(page, selector, text) {
  await page.bringToFront();
  await page.focus(selector);
  await page.$eval(
    selector,
    (field, text) => {
      field.select();
      document.execCommand("insertText", false, text);
    },
    text,
  );
}
