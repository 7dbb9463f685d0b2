export const billingFields = {};
